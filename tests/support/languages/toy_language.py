"""A language that compiles and needs torch: its source is a Python expression, and `fn` is the folder of binaries."""

import functools
import os
import sys
from pathlib import Path

import attrs

from tunefork import Adapter, Binary, Program, Runtime, kit


@attrs.frozen
class ToyAdapter(Adapter):
    traits: dict = attrs.Factory(dict)
    """Fields of the program."""

    def priority(self, fn):
        return 0

    def program(self, problem):
        return Program(fn=problem.fn, runtime=f"{__name__}:ToyRuntime", compiled=True, **self.traits)


class ToyRuntime(Runtime):
    def _binary(self, launch):
        return Path(self.fn, launch.kwargs["source"].encode().hex())

    def compile(self, args, kwargs, launch):
        source = launch.kwargs["source"]
        compile(source, "toy", "eval")
        self._binary(launch).write_text(source)
        on_meta = all(getattr(arg, "is_meta", False) for arg in args)
        return Binary(digest=source, metrics={"compiler": os.getpid(), "on_meta": on_meta, "rows": args[0].shape[0]})

    def anticipate(self, args, kwargs, launch):
        with Path(self.fn, "anticipated").open("a") as log:
            print(len(args), file=log)

    def bind(self, args, kwargs, launch):
        code = compile(self._binary(launch).read_text(), "toy", "eval")
        return functools.partial(eval, code, {"x": args[0], "y": args[1], "os": os})

    def metrics(self, call):
        return {"launcher": os.getpid(), "torch": "torch" in sys.modules}


@attrs.frozen
class ToyProvider(kit.WrappedProvider):
    """Gives the toy adapter to the provider that it wraps."""

    folder: str
    traits: dict

    def open(self, problem, feed):
        return super().open(attrs.evolve(problem, adapter=ToyAdapter(self.traits), fn=self.folder), feed)
