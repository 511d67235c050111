"""The fused-MoE sweep at Mixtral's size, and whether `tunefork check` holds both ways. About 150 s on an H100.

With --rehearse it runs at toy sizes on the CPU, which shows only that the script works.
"""

import argparse
import contextlib
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

TOKENS = "1,2,4,8,16,24,32,48,64,96,128,256,512,1024,1536,2048,3072,4096"
STARTED = time.monotonic()

# Its time is all in the loop, and its answer is the same for any large number of rounds. It is checked by vote.
WORK = """
import torch, triton, triton.language as tl, tunefork

@triton.jit
def settle(X, Y, rounds, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + at)
    y = x
    for _ in range(rounds):
        y = 0.5 * y + x
    tl.store(Y + at, y)

def arguments(shape, dtype, place):
    return torch.rand(shape["N"], device=place), torch.zeros(shape["N"], device=place), {rounds}

work = tunefork.Kernel(
    fn=settle,
    space=tunefork.Space(BLOCK=[512, 1024, 2048]),
    grid=lambda meta: (meta["X"].numel() // meta["BLOCK"],),
    shape={{"N": {size}}},
    make_args=arguments,
)
"""


def say(text):
    print(f"[{time.monotonic() - STARTED:5.1f} s] {text}", flush=True)


def sweep(options, folder):
    shape = "M=1,24,N=64,K=64" if options.rehearse else f"M={TOKENS}"
    handler = f"vllm:folder={folder},shipped=false"
    target = f"fused_moe:shipped={options.shipped}" if options.shipped else "fused_moe"
    command = ["tune", target, "--shape", shape, "--budget", options.budget, "--handler", handler]
    say("tunefork " + " ".join(command))
    started = time.monotonic()
    done = subprocess.run(
        [sys.executable, "-m", "tunefork", *command, "--store", options.store, "--retune", "--json"],
        stdout=subprocess.PIPE,
    )
    seconds = time.monotonic() - started
    results = json.loads(done.stdout or "{}").get("results", [])
    print("    M  default us   winner us   gain  PyTorch us  trials  failed  wrong  seconds  winner")
    for result in results:
        if not result["best"]:
            print(f"{result['shape']['M']:5}  no usable config: {result['notes']}")
            continue
        statuses = [trial["status"] for trial in result["trials"]]
        wrong = sum(map(statuses.count, ("wrong", "unstable", "crash")))
        failed = len(statuses) - statuses.count("ok") - statuses.count("duplicate")
        print(
            f"{result['shape']['M']:5}  {result['baseline']['time_us']:10.1f}  {result['best']['time_us']:10.1f}  "
            f"{result['speedup']:4.2f}x  {result['peer_us'] or 0:10.1f}  {len(statuses):6}  {failed:6}  {wrong:5}  "
            f"{result['elapsed_s']:7.1f}  {tuple(result['best']['config'].values())}"
        )
    for note in dict.fromkeys(note for result in results for note in result["notes"]):
        print("note:", note)
    fair = [r for r in results if r["checked"] == "reference" and r["baseline"]["config"] == r["default"]]
    gains = [result["speedup"] for result in fair] or [float("nan")]
    say(f"the sweep took {seconds:.1f} s, with exit code {done.returncode}")
    say(
        f"gain over vLLM's config at {len(fair)} token counts: {statistics.geometric_mean(gains):.3f}x "
        f"as a geometric mean, from {min(gains):.2f}x to {max(gains):.2f}x"
    )
    files = {path.name: len(json.loads(path.read_text())) for path in Path(folder).glob("E=*.json")}
    say(f"token counts in each file: {files}")
    return done.returncode == 0 and seconds < 180 and len(fair) == len(results) and [*files.values()] == [len(results)]


def check(options, *names):
    """The real command, but in this process, which has imported torch."""
    from tunefork import TuneforkError
    from tunefork.cli._check import check as command

    printed, log, code = io.StringIO(), io.StringIO(), 0
    tolerance = ["--tolerance", "5%"] * options.rehearse
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(log):
        try:
            command.main([*names, *tolerance, "--store", options.store, "--strict", "--json"], standalone_mode=False)
        except TuneforkError as error:
            code = 1
            print(error, file=log)
    checks = json.loads(printed.getvalue() or "{}").get("checks", [])
    parts = [
        f"{each['kernel']} {each['stored_us']:.0f} us {each['status']} "
        + "/".join(f"{time_us / each['stored_us'] - 1:+.1%}" for time_us in each["times_us"])
        + (f" ({each['detail']})" if each["detail"] else "")
        for each in checks
    ]
    say(f"exit {code}: {'; '.join(parts) or log.getvalue()}")
    return code, checks


def guard(options, folder):
    import tunefork

    size, rounds = (2048, 100) if options.rehearse else (1 << 21, 4000)

    def write(name, rounds):
        # A folder each, so that nothing can mistake an edited file for the one that it has cached.
        (path := Path(folder, name, "work.py")).parent.mkdir()
        path.write_text(WORK.format(rounds=rounds, size=size))
        return str(path)

    same, heavier = write("same", rounds), write("heavier", rounds * 11 // 10)
    settings = {"store": options.store, "retune": True}
    tunefork.tune(f"{same}:work", **settings)
    tunefork.tune("rmsnorm", shape="M=64,N=256" if options.rehearse else None, max_trials=8, **settings)
    # The sweep's records come from another process, and from a device that was working harder.
    records = tunefork.stored(store=options.store)
    swept = [each.id for each in records if each.kernel == "fused_moe" and each.key["M"] in (1, 1024)]

    say("the kernel with 10% more work, which must fail")
    code, checks = check(options, heavier, "work")
    caught = code == 1 and [each["status"] for each in checks] == ["slower"]
    say("the unchanged store, which must pass 10 times")
    codes = []
    while len(codes) < (2 if options.rehearse else 10) and time.monotonic() - STARTED < options.seconds - 3:
        codes.append(check(options, same, "work", "rmsnorm", *swept)[0])
    say(f"check passed {codes.count(0)} of {len(codes)} times, and {'caught' if caught else 'MISSED'} the slowdown")
    if time.monotonic() - STARTED < options.seconds - 22:
        say("all of the sweep's winners")
        check(options, "fused_moe")
    return caught and codes == [0] * 10


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", required=True, help="where the results go")
    parser.add_argument("--out", help="the folder for vLLM's file; by default a temporary one")
    parser.add_argument("--shipped", help="the folder of vLLM's files to compare with, if vLLM is not installed")
    parser.add_argument("--budget", default="3s", help="for each token count")
    parser.add_argument("--seconds", type=float, default=165, help="no check starts that would end later")
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITON_CACHE_DIR"] = f"{folder}/triton"
        if options.rehearse:
            os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
        # This process imports torch while the sweep's does. It leaves the GPU alone until that has ended.
        importing = threading.Thread(target=__import__, args=("torch",))
        importing.start()
        swept = sweep(options, options.out or f"{folder}/configs")
        importing.join()
        guarded = guard(options, folder)
    sys.exit(0 if options.rehearse or (swept and guarded) else 1)


if __name__ == "__main__":
    main()
