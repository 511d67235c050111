"""Stand-ins for hardware: a card whose times are scripted, and C source in place of a GPU kernel."""

import ctypes
import functools
import hashlib
import os
import subprocess
from pathlib import Path

import attrs

from tunefork import Adapter, Binary, Device, Findings, Handler, Program, Provider, Runtime, kit


@attrs.frozen
class Card(kit.BenchProvider):
    """The function returns (output, time in microseconds). Sampling, the vote and the final are the real ones."""

    mixed: bool = False

    def find_device(self, place):
        if self.mixed and os.environ.get("NODE") == "other":
            Path(os.environ["NODE_CACHE"], "old").touch()
            return Device("card", "Old")
        return Device("card", "New")

    def place_for(self, device):
        return "cpu"

    def open(self, problem, feed):
        return CardBench(problem)


class CardBench(kit.Bench):
    def __init__(self, problem):
        self.problem, self.times_us = problem, {}
        self.vote = kit.Vote(lambda a, b: a == b, lambda value: value, lambda name: None)

    def check(self, config):
        output, self.times_us[config] = self.problem.fn(*self.problem.args, **config)
        self.vote.cast(config, {"return": output})

    def sample(self, config, count):
        return [self.times_us[config]] * count

    def dissenters(self):
        return dict.fromkeys(self.vote.dissenters("return") if self.vote.outputs else (), "outvoted")

    def findings(self):
        decided = self.vote.outputs and self.vote.majority("return")
        return Findings(checked="vote") if decided else Findings(left_out=tuple(self.vote.outputs))


@attrs.define
class Watcher(Handler):
    on_trial: object

    def trial(self, trial):
        self.on_trial(trial)


def _library(name):
    return Path(os.environ["NODE_CACHE"], name)


class CAdapter(Adapter):
    def priority(self, fn):
        return None

    def program(self, problem):
        return Program(fn=problem.fn, runtime=f"{__name__}:CRuntime", compiled=True)

    def adopt(self, package):
        if "NODE_CACHE" in os.environ:
            name, _, code = package.partition(b"\n")
            if not (path := _library(name.decode())).exists():
                path.write_bytes(code)


class CRuntime(Runtime):
    """`fn` is C source. Each binary returns the name of the node that compiled it."""

    def compile(self, args, kwargs, launch):
        if not (path := self._path(launch)).exists():
            macros = [f"-DSTEP={launch.kwargs['step']}", f'-DNODE="{os.environ["NODE"]}"']
            command = ["cc", "-shared", "-fPIC", *macros, "-xc", "-", "-o", path]
            if (done := subprocess.run(command, input=self.fn, capture_output=True, text=True)).returncode:
                raise kit.Failure("compile_error", done.stderr)
        return Binary(digest=hashlib.sha256(path.read_bytes()).hexdigest())

    def export(self, args, kwargs, launch):
        self.compile(args, kwargs, launch)
        return self._path(launch).name.encode() + b"\n" + self._path(launch).read_bytes()

    def bind(self, args, kwargs, launch):
        kernel = ctypes.CDLL(str(self._path(launch))).kernel
        kernel.restype = ctypes.c_char_p
        return functools.partial(kernel)

    def metrics(self, call):
        return {f"compiled on {call().decode()}, run on {os.environ['NODE']}": 1}

    def _path(self, launch):
        return _library(f"step{launch.kwargs['step']}.so")


@attrs.frozen
class AsC(Provider):
    """Gives a provider C source in place of the function, as an installed adapter would."""

    provider: Provider
    source: str

    def run(self, problem, feed):
        return self.provider.run(attrs.evolve(problem, adapter=CAdapter(), fn=self.source), feed)
