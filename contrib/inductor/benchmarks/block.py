"""The cold compile and the step time of a transformer block under max-autotune, with and without tunefork.

Each compile has a fresh process, and empty caches for Inductor, Triton and tunefork. They run one after the other.
The clock starts once torch is imported and the block has run eagerly. It covers `enable()`, the import of Dynamo and
Inductor, `torch.compile`, and the first three steps, in which kernels are tuned and CUDA graphs are recorded.
The processes then stay alive and take turns at timing steps, so that all meet the same drift.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIDES = {
    "stock": None,
    "one-ptxas": None,  # Stock, with one ptxas for Inductor's main process and its workers.
    "tunefork": {},
    "gemms-only": {"compile_ahead": False},
    "stored": {},  # It has the store of the `tunefork` before it, and empty caches otherwise.
}
ROUNDS, STEPS = 15, 20
# Relative to the eager result. Two bf16 computations differ by about 1e-2 at most.
TOLERANCE = 2e-2


def make_block(options):
    """A pre-norm decoder block as in GPT-2: causal attention, and an MLP four times as wide."""
    import torch
    from torch import nn
    from torch.nn import functional

    class Block(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.heads = width // 128
            self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

        def forward(self, x):
            q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
            x = x + self.out(
                functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
            )
            return x + self.down(functional.gelu(self.up(self.norm2(x)), approximate="tanh"))

    torch.manual_seed(0)
    with torch.device("cuda"):
        x = torch.randn(options.batch, options.length, options.width, dtype=torch.bfloat16)
        return Block(options.width).bfloat16(), x.requires_grad_(not options.inference), torch.randn_like(x)


def serve(options):
    """One side: at the first line that is read it compiles, and at each further one it times steps."""
    import torch

    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    block, x, upstream = make_block(options)

    def step(model):
        if options.inference:
            with torch.no_grad():
                return [model(x)]
        out = model(x)
        return [out.detach(), *torch.autograd.grad(out, [x, *block.parameters()], upstream)]

    expected = step(block)
    torch.cuda.synchronize()
    print(json.dumps("ready"), file=replies)
    if not sys.stdin.readline():
        return
    if options.serve == "one-ptxas" and (ptxas := Path(torch.__file__).parent / "bin" / "ptxas").exists():
        os.environ["TRITON_PTXAS_PATH"] = str(ptxas)
    started = time.perf_counter()
    if (settings := SIDES[options.serve]) is not None:
        import tunefork_inductor

        tunefork_inductor.enable(**settings)
    compiled = torch.compile(block, mode="max-autotune")
    for _ in range(3):
        step(compiled)
    torch.cuda.synchronize()
    compile_s = time.perf_counter() - started

    pairs = zip(step(compiled), expected, strict=True)
    error = torch.stack([(got.float() - want.float()).norm() / want.float().norm() for got, want in pairs]).max().item()
    phases = {name: sum(times) for name, times in torch._dynamo.utils.compilation_time_metrics.items()}
    setting = f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {len(os.sched_getaffinity(0))} cores"
    print(json.dumps({"compile_s": compile_s, "error": error, "phases": phases, "setting": setting}), file=replies)
    for _ in sys.stdin:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        step(compiled)
        start.record()
        for _ in range(STEPS):
            step(compiled)
        end.record()
        end.synchronize()
        print(1e3 * start.elapsed_time(end) / STEPS, file=replies)


class Side:
    def __init__(self, name, folder, store):
        self.name, self.log, self.steps_us = name, folder / "log", []
        folder.mkdir()
        caches = {"TORCHINDUCTOR_CACHE_DIR": "inductor", "TRITON_CACHE_DIR": "triton", "CUDA_CACHE_PATH": "cuda"}
        env = {**os.environ, **{key: str(folder / value) for key, value in caches.items()}}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, *sys.argv, "--serve", name],
                env={**env, "TUNEFORK_STORE": str(store), "TUNEFORK_MODE": "tune"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def compile(self):
        print(file=self.process.stdin, flush=True)
        self.report = self.read()
        if faults := [line for line in self.log.read_text().splitlines() if "tunefork-inductor:" in line]:
            sys.exit("\n".join(faults))
        print(f"{self.name} compiled in {self.report['compile_s']:.1f} s", flush=True)

    def read(self):
        if not (line := self.process.stdout.readline()):
            sys.exit(f"{self.name} failed:\n{self.log.read_text()[-4000:]}")
        return json.loads(line)

    def time_steps(self):
        print(file=self.process.stdin, flush=True)
        self.steps_us.append(self.read())


def compare(options, root):
    sides, store = [], root / "store"
    try:
        for position, name in enumerate(options.sides):
            store = store if name == "stored" else root / f"store-{position}"
            sides.append(Side(name, root / f"{position}-{name}", store))
        # Otherwise the first side would pay for reading Inductor from the disk.
        subprocess.run([sys.executable, "-c", "import torch._inductor.compile_fx, tunefork_inductor"], check=True)
        for side in sides:
            side.read()
        for side in sides:
            side.compile()
            (side.log.parent / "report.json").write_text(json.dumps(side.report))
        for turn in range(ROUNDS):
            for side in sides[:: -1 if turn % 2 else 1]:
                side.time_steps()
    finally:
        for side in sides:
            side.process.stdin.close()
        for side in sides:
            side.process.wait()
    return sides


def show(sides, profile):
    stock = next((side for side in sides if SIDES[side.name] is None), sides[0])
    if profile:
        print(f"\n{'seconds in (phases nest)':48}", *(f"{side.name:>10}" for side in sides))
        for phase, _ in sorted(stock.report["phases"].items(), key=lambda item: -item[1])[:30]:
            print(f"{phase[:48]:48}", *(f"{side.report['phases'].get(phase, 0):10.1f}" for side in sides))
    print(f"\n{stock.report['setting']}")
    print(f"{'':10} compile s  speed-up   step us  step against {stock.name} (quartiles of the rounds)    error")
    for side in sides:
        low, middle, high = statistics.quantiles(a / b - 1 for a, b in zip(side.steps_us, stock.steps_us, strict=True))
        seconds = side.report["compile_s"]
        print(
            f"{side.name:10} {seconds:9.1f} {stock.report['compile_s'] / seconds:8.2f}x "
            f"{statistics.median(side.steps_us):9.1f}  {f'{middle:+.1%} ({low:+.1%} to {high:+.1%})':44}"
            f"{side.report['error']:9.1e}"
        )
    if wrong := [side.name for side in sides if not side.report["error"] < TOLERANCE]:
        sys.exit(f"the outputs of {', '.join(wrong)} differ from eager's")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=["tunefork", "stock"], help="in this order")
    parser.add_argument("--inference", action="store_true", help="a step is a forward pass, with no backward pass")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=1024)
    parser.add_argument("--width", type=int, default=2048)
    parser.add_argument("--profile", action="store_true", help="show where the compiles spend their time")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep logs, caches and stores")
    parser.add_argument("--serve", choices=SIDES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options)
    if options.keep:
        options.keep.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        return show(compare(options, options.keep or Path(scratch)), options.profile)


if __name__ == "__main__":
    main()
