"""Races tunefork against Helion's own quick effort, on the kernels of raced.py. It needs a GPU.

    python race.py [--kernel matmul] [--skip-peer] [--peers FILE] [--limit SECONDS] [--together] [--json FILE]

Each run has a fresh process, empty caches and all cores. Its clock starts once the imports are done and the arguments
made, and stops when the kernel's first call has ended. So it covers Helion's tracing, and the start of any worker.

1. Helion searches at its quickest: it times in its own process, prints nothing, and gives each finalist 0.5 s in place
   of 5 s. If a config ruins that process, the search is made again with Helion's worker.
2. tunefork searches for as long as Helion did. That gives the winner at equal time, and each leader on the way to it.
   With `--together`, these runs of all kernels share the machine. That saves time, and can only harm tunefork.
3. A timer that belongs to neither checks all these against PyTorch, and times them in turns.
4. That says when tunefork first had a config within 2% of Helion's, but in hindsight, and without its final. So
   tunefork runs afresh with that budget, and then with half as much again until its winner is checked and within 2%.
   The whole time of that run is the result.
"""

import argparse
import functools
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
sys.path.append(str(HERE.parents[2] / "tests" / "benchmarks"))

import helion  # noqa: E402
import torch  # noqa: E402
from neutral import in_fresh_process, interleaved_us, stopwatch  # noqa: E402
from raced import RACED  # noqa: E402

DEFAULT_KERNELS = ("matmul", "layer_norm", "attention", "column_sums")
WITHIN, ROUNDS, MAX_ATTEMPTS, MAX_LEADERS = 1.02, 200, 3, 10


def make(name, **settings):
    return helion.kernel(RACED[name].function, ignore_warnings=[helion.exc.BaseWarning], **settings)


def timed_first_call(name, kernel):
    args = RACED[name].arguments()
    seconds = stopwatch()
    config = kernel.autotune(args, force=False)
    kernel(*args)
    return {"seconds": seconds(), "config": config.config}


def tune_by_helion(name, has_worker):
    os.environ["HELION_AUTOTUNE_FINAL_REBENCHMARK_TARGET_MS"] = "500"
    kernel = make(
        name,
        autotune_effort="quick",
        autotune_random_seed=0,
        autotune_benchmark_subprocess=has_worker,
        autotune_precompile_jobs=len(os.sched_getaffinity(0)),
        autotune_progress_bar=False,
        autotune_log_level=30,
        autotune_ignore_errors=True,
    )
    return timed_first_call(name, kernel)


def tune_by_tunefork(name, budget_s):
    import tunefork_helion
    from tunefork_helion.configs import to_fields

    import tunefork

    class Keeper(tunefork.Handler):
        def finish(self, result):
            self.result = result

    keeper = Keeper()
    outcome = timed_first_call(
        name, make(name, autotuner_fn=tunefork_helion.Autotuner(budget=budget_s, handlers=[keeper]))
    )
    result, leaders, best_us = keeper.result, [], float("inf")
    for trial in sorted((each for each in result.trials if each.status == "ok"), key=lambda each: each.finished_s):
        if trial.time_us < 0.995 * best_us:
            best_us = trial.time_us
            leaders.append({"at_s": trial.finished_s, "config": to_fields(trial.config)})
    statuses = [trial.status for trial in result.trials]
    counts = {status: statuses.count(status) for status in dict.fromkeys(statuses)}
    log = [(each.finished_s, each.status, each.time_us, each.compile_s, str(each.config)) for each in result.trials]
    outcome["checked"] = result.checked
    return {**outcome, "leaders": leaders[-MAX_LEADERS:], "trials": counts, "notes": result.notes, "log": log}


def neutral_us(name, outcomes):
    """Sets each outcome's `time_us`."""
    args = RACED[name].arguments()
    bound, answer = make(name).bind(args), RACED[name].answer(*args).float()
    launches = [functools.partial(bound.compile_config(helion.Config(**each["config"])), *args) for each in outcomes]
    for launch in launches:
        torch.testing.assert_close(launch().float(), answer, rtol=0.02, atol=0.02 * answer.std().item())
    for outcome, time_us in zip(outcomes, interleaved_us(launches, ROUNDS), strict=True):
        outcome["time_us"] = time_us


def peer_of(name, options):
    saved = json.loads(options.peers.read_text()) if options.peers and options.peers.exists() else {}
    if name not in saved and not options.skip_peer:
        try:
            saved[name] = in_fresh_process(tune_by_helion, name, False)
        except RuntimeError:
            saved[name] = in_fresh_process(tune_by_helion, name, True)
        if options.peers:
            options.peers.write_text(json.dumps(saved))
        print(f"{name}: Helion took {saved[name]['seconds']:.1f} s", flush=True)
    return saved.get(name)


def long_run(name, peer, limit_s):
    budget_s = min(filter(None, [peer and peer["seconds"], limit_s]), default=None)
    return in_fresh_process(tune_by_tunefork, name, budget_s)


def race(name, peer, long):
    def say(label, outcome, more=""):
        print(f"{name}: {label}: {outcome['seconds']:.1f} s, {outcome['time_us']:.2f} us{more}", flush=True)

    assert long["checked"] == "vote", long["notes"]
    neutral_us(name, [long, *long["leaders"], *filter(None, [peer])])
    if peer is not None:
        say("Helion", peer, f" with {peer['config']}")
    gain = f", {peer['time_us'] / long['time_us']:.3f} times Helion's speed" if peer else ""
    say("tunefork", long, f"{gain}, trials {long['trials']}, with {long['config']}")
    print(
        f"{name}: leaders:", ", ".join(f"{each['time_us']:.2f} us at {each['at_s']:.1f} s" for each in long["leaders"])
    )
    attempts = []
    level = [each["at_s"] for each in long["leaders"] if peer and each["time_us"] <= WITHIN * peer["time_us"]]
    for attempt in range(MAX_ATTEMPTS if level else 0):
        attempts.append(short := in_fresh_process(tune_by_tunefork, name, level[0] * 1.5**attempt))
        neutral_us(name, [short, again := dict(peer)])
        short["of_peer"] = short["time_us"] / again["time_us"]
        has_arrived = short["checked"] and short["of_peer"] <= WITHIN
        sooner = f", {peer['seconds'] / short['seconds']:.1f} times sooner" if has_arrived else ""
        say("tunefork afresh", short, f", {short['of_peer']:.3f} of Helion's time, check {short['checked']}{sooner}")
        if sooner:
            break
    else:
        if peer is not None:
            print(f"{name}: tunefork did not come within 2% of Helion{' again' if level else ''}")
    return {"helion": peer, "tunefork": long, "afresh": attempts}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kernel", action="append", choices=RACED, help="may be repeated; by default the first four")
    parser.add_argument("--skip-peer", action="store_true", help="run no search of Helion's")
    parser.add_argument("--peers", type=Path, help="keep Helion's outcomes in this file, and reuse those that it has")
    parser.add_argument("--limit", type=float, help="the most seconds for tunefork's long run")
    parser.add_argument("--together", action="store_true", help="make tunefork's long runs side by side")
    parser.add_argument("--json", type=Path, help="write all outcomes here")
    options, outcomes = parser.parse_args(), {}
    print(f"{torch.cuda.get_device_name()}, {len(os.sched_getaffinity(0))} cores")
    names = options.kernel or DEFAULT_KERNELS
    peers = [peer_of(name, options) for name in names]
    with ThreadPoolExecutor(len(names) if options.together else 1) as pool:
        longs = list(pool.map(functools.partial(long_run, limit_s=options.limit), names, peers))
    for name, peer, long in zip(names, peers, longs, strict=True):
        outcomes[name] = race(name, peer, long)
        if options.json:
            options.json.write_text(json.dumps(outcomes, indent=1))


if __name__ == "__main__":
    main()
