"""How many planted faults tuning and `verify` catch, beside `torch.testing.assert_close` at 1e-2 on one shape.

    python tests/benchmarks/planted_faults/score.py [--only KERNEL] [--skip-verify] [--jobs N] [--verify-budget 5s]

It runs on a CUDA GPU if there is one, and else under Triton's interpreter. There `verify` gets through few shapes in
the default budget, so give it more before you blame it for a miss.

A fault is one kind of mistake in one kernel and dtype. It *moves* the tuned call if its largest error there is over 4
times the rounding error, or if it writes outside its output. It *can change an answer* if it does so on any witness
call: that one, another shape, another magnitude, or a dirty output. The rounding error is the largest error of the
right configs, and at least the unit roundoff of the output's dtype at the output's largest value. A fault with no
witness counts neither way.

The exit code is 1 if a right config is accused, if a run fails, if tuning catches under 98% of the faults that move its
call, or if `verify` catches under 98% of those that can change an answer.
"""

import argparse
import concurrent.futures
import itertools
import multiprocessing
import os
import sys
import time
import traceback
import warnings

import attrs
import torch

# Triton reads this as it is imported.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

import triton
from subjects import DTYPES, NO_FAULT, SUBJECTS
from truth import Effect, examine

import tunefork

GOAL = 0.98
PLACE = "cpu" if triton.knobs.runtime.interpret else "cuda"
CAUGHT = ("wrong", "unstable", "crash")
REFERENCE, VOTE, VERIFY, ASSERT_CLOSE = "tuning with the reference", "tuning by vote", "verify", "assert_close"


@attrs.frozen
class Fault:
    """One planted fault: what it does, and who caught it."""

    name: str
    kind: str
    tuned: Effect
    witness: Effect | None
    caught_by: frozenset[str]

    def owed_by(self, judge):
        """The effect for which `judge` has to catch this fault, if there is one."""
        if judge == VERIFY:
            return self.witness
        return self.tuned if self.tuned.counts else None


@attrs.define
class Case:
    """The outcome for one kernel and dtype."""

    name: str
    right_configs: int
    faults: list[Fault] = attrs.Factory(list)
    accused: dict[str, list[str]] = attrs.Factory(dict)
    """For each judge, a line about each right config that it barred."""
    errors: list[str] = attrs.Factory(list)
    elapsed_s: dict[str, float] = attrs.Factory(dict)


def barred_by(judge, kernel, dtype, verify_budget):
    """The trials, or the failures of `verify`, of the configs that a judge does not admit."""
    if judge == VERIFY:
        return tunefork.verify(kernel, dtype=dtype, budget=verify_budget).failures
    if judge == VOTE:
        kernel = attrs.evolve(kernel, reference=None)
    try:
        trials = tunefork.tune(kernel, dtype=dtype, strategy="exhaustive", store=False).trials
    except tunefork.TuningError as error:
        trials = error.trials
    return [trial for trial in trials if trial.status not in ("ok", "duplicate")]


def run_case(name, short_dtype, judges, verify_budget):
    subject, dtype = SUBJECTS[name], DTYPES[short_dtype]
    case, started = Case(f"{name} {short_dtype}", len(subject.right_configs)), time.monotonic()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The interpreter's numpy warns of each overflow.
            effects = examine(subject, dtype, PLACE)
    except Exception:
        case.errors.append(f"{case.name}, ground truth: {traceback.format_exc()}")
        return case
    case.elapsed_s["truth"] = time.monotonic() - started

    caught = {ASSERT_CLOSE: {kind for kind, (tuned, _) in effects.items() if not tuned.is_close}}
    for judge in judges:
        started, barred = time.monotonic(), []
        try:
            barred = barred_by(judge, subject.kernel(), dtype, verify_budget)
        except Exception:
            case.errors.append(f"{case.name}, {judge}: {traceback.format_exc()}")
        case.elapsed_s[judge] = time.monotonic() - started
        caught[judge] = {each.config["FAULT"] for each in barred if each.status in CAUGHT}
        for each in barred:
            where = f" at {dict(each.shape)}" if judge == VERIFY else ""
            line = f"{case.name} {dict(each.config)} is {each.status}{where}: {each.error}"
            if each.config["FAULT"] == NO_FAULT:
                case.accused.setdefault(judge, []).append(line)
            elif each.status not in CAUGHT:  # Every config has just run in a plain launch.
                case.errors.append(f"{judge}: {line}")

    for kind, (tuned, witness) in effects.items():
        caught_by = frozenset(judge for judge, kinds in caught.items() if kind in kinds)
        case.faults.append(Fault(f"{case.name} {kind}", kind, tuned, witness, caught_by))
    return case


def take_cores(shares):
    """Give this job its own cores, or each would start compile workers for all of them."""
    os.sched_setaffinity(0, shares.get())
    torch.set_num_threads(1)


def run_cases(names, judges, verify_budget, jobs):
    """Yields each case as it ends."""
    work = [(name, dtype, judges, verify_budget) for name, dtype in itertools.product(names, DTYPES)]
    jobs = min(jobs, len(work))
    if jobs == 1:
        yield from itertools.starmap(run_case, work)
        return
    context, cores = multiprocessing.get_context("spawn"), sorted(os.sched_getaffinity(0))
    shares = context.SimpleQueue()
    for job in range(jobs):
        shares.put(cores[job % len(cores) :: jobs])
    with concurrent.futures.ProcessPoolExecutor(jobs, context, take_cores, (shares,)) as pool:
        try:
            for future in concurrent.futures.as_completed([pool.submit(run_case, *each) for each in work]):
                yield future.result()
        finally:  # After Ctrl-C, no further case starts.
            pool.shutdown(cancel_futures=True)


def share_caught(faults, judge):
    count = sum(judge in fault.caught_by for fault in faults)
    return f"{count}/{len(faults)} = {count / max(len(faults), 1):.1%}"


def print_list(title, lines):
    if lines:
        print(f"\n{title} ({len(lines)}):", *lines, sep="\n  ")


def report(cases, judges):
    """Print the misses and the scores. Returns whether the goals are met."""
    faults = [fault for case in cases for fault in case.faults]
    errors = [error for case in cases for error in case.errors]
    accused = {judge: [line for case in cases for line in case.accused.get(judge, [])] for judge in judges}
    met = not errors and not any(accused.values())
    print_list("Faults with no witness", [fault.name for fault in faults if fault.witness is None])
    for judge in (ASSERT_CLOSE, *judges):
        owed = [fault for fault in faults if fault.owed_by(judge)]
        missed = [fault for fault in owed if judge not in fault.caught_by]
        print_list(f"Missed by {judge}", [f"{fault.name}: {fault.owed_by(judge)}" for fault in missed])
        print_list(f"Right configs accused by {judge}", accused.get(judge))
        if judge != ASSERT_CLOSE and len(owed) - len(missed) < GOAL * len(owed):
            met = False
    print_list("Runs that failed", errors)

    moving, real = [fault for fault in faults if fault.tuned.counts], [fault for fault in faults if fault.witness]
    print(
        f"\n{len(faults)} faults were planted. {len(real)}, of {len({fault.kind for fault in real})} kinds, "
        f"can change an answer, and {len(moving)} move the tuned call.\n"
    )
    row = "{:<27}{:>21}{:>23}{:>24}".format
    print(row("Caught by", "move the tuned call", "can change an answer", "right configs accused"))
    for judge in (*judges, ASSERT_CLOSE):
        count = f"{len(accused[judge])}/{sum(case.right_configs for case in cases)}" if judge in accused else "-"
        print(row(judge, share_caught(moving, judge), share_caught(real, judge), count))
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", action="extend", choices=SUBJECTS, metavar="KERNEL", help="%(choices)s")
    parser.add_argument("--skip-verify", action="store_true")
    parser.add_argument("--jobs", type=int, help="processes: by default one for each core on a GPU, and else one")
    parser.add_argument("--verify-budget", default="5s", help="for each kernel and dtype (default: %(default)s)")
    options = parser.parse_args()
    if options.jobs is not None and options.jobs < 1:
        parser.error("--jobs must be at least 1")
    jobs = options.jobs or (1 if PLACE == "cpu" else tunefork.kit.usable_cores())
    judges = [REFERENCE, VOTE] if options.skip_verify else [REFERENCE, VOTE, VERIFY]

    started, cases, complete = time.monotonic(), [], True
    try:
        for case in run_cases(options.only or SUBJECTS, judges, options.verify_budget, jobs):
            times = ", ".join(f"{step} {seconds:.1f} s" for step, seconds in case.elapsed_s.items())
            print(f"{case.name:<19} {times}", flush=True)
            cases.append(case)
    except KeyboardInterrupt:
        print(f"\nInterrupted: these figures cover only the {len(cases)} cases above.")
        complete = False
    met = report(sorted(cases, key=lambda case: case.name), judges) and complete
    device = "Triton's interpreter" if PLACE == "cpu" else torch.cuda.get_device_name()
    print(f"\n{time.monotonic() - started:.0f} s on {device}. The goals are {'met' if met else 'not met'}.")
    return not met


if __name__ == "__main__":
    sys.exit(main())
