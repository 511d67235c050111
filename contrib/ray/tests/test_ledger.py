"""The finals, with heats whose verdicts come from the kit's own vote."""

import random

from tunefork_ray._ledger import Heat, Ledger

from tunefork import Config, Findings, Trial, kit


def blank(count, objective=None):
    ledger = Ledger(objective, voting=True)
    for number in range(count):
        ledger.add(Config(x=number))
    return ledger


def hold(ledger, numbers, outputs, judge, own=()):
    heat = Heat(f"device {len(ledger.heats)}", dict.fromkeys(numbers), complete=True)
    ledger.heats.append(heat)
    vote = kit.Vote(lambda a, b: a == b, lambda value: value, lambda name: None)
    for number in numbers:
        vote.cast(number, {"out": outputs[number]})
    heat.findings = Findings(checked="vote") if vote.majority("out") else Findings(left_out=("out",))
    for number in own:
        ledger.entries[number].heat = heat
    for number in numbers:
        ledger.add_trial(heat, number, Trial(Config(), "wrong") if number in vote.dissenters("out") else judge(number))
    return heat


def race(outputs, devices, judge, in_final=None, objective=None):
    """Config 0 is the baseline, which every device runs."""
    ledger = blank(len(outputs), objective)
    for device in sorted(set(devices)):
        own = [number for number in range(len(outputs)) if devices[number] == device]
        hold(ledger, sorted({0, *own}), outputs, judge, own)
    sizes = []
    for entries in ledger.finals():
        sizes.append(len(entries))
        ledger.crown(hold(ledger, [entry.number for entry in entries], outputs, in_final or judge))
    return [entry.trial for entry in ledger.entries], sizes


def test_the_vote_comes_out_as_one_among_all_configs_however_they_are_spread():
    for rng in map(random.Random, range(300)):
        count = rng.randint(2, 50)
        outputs = rng.choices("abc", [rng.random() ** 2 for _ in "abc"], k=count)
        judge = [Trial(Config(), "ok", rng.randint(1, 50)) for _ in outputs].__getitem__
        trials, _ = race(outputs, rng.choices(range(rng.randint(2, 12)), k=count), judge)
        together = hold(blank(count), range(count), outputs, judge)
        assert [trial.status for trial in trials] == [trial.status for trial in together.trials.values()]


def test_when_all_agree_only_the_best_run_again():
    _, sizes = race("a" * 100, [number % 5 for number in range(100)], lambda n: Trial(Config(), "ok", 200 - n))
    assert sizes == [9]


def test_if_the_finalists_fail_the_next_best_get_a_final():
    def judge(number):
        return Trial(Config(), "ok", 200 - number)

    trials, _ = race("a" * 30, [0, 1] * 15, judge, lambda n: Trial(Config(), "unstable") if n > 19 else judge(n))
    assert [trial.config["x"] for trial in trials if trial.final_rank == 1] == [19]


def test_the_best_by_an_objective_has_been_in_the_final():
    def judge(number, more=0):
        return Trial(Config(), "ok", 5, metrics={"energy": 100 - number + more})

    trials, sizes = race("a" * 30, [0, 1] * 15, judge, lambda number: judge(number, more=10), "energy")
    assert len(sizes) > 1
    assert min(trials, key=lambda trial: trial.metrics["energy"]).final_rank is not None
