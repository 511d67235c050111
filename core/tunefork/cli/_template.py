"""The files of a new plugin, with `$name` and `$package` still to fill in."""

from __future__ import annotations

from collections.abc import Sequence

_PROJECT = """\
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "tunefork-$name"
version = "0.1.0"
readme = "README.md"
requires-python = ">=3.10"
# Do not list tunefork: installers would look for that name in the public index.
dependencies = ["attrs"]

[project.entry-points."tunefork.v1"]
$name = "$package"

[tool.setuptools]
packages = ["$package"]

[tool.pytest.ini_options]
addopts = "-p tunefork.testing"
pythonpath = ["."]
"""

_README = """\
# tunefork-$name

A plugin for tunefork. In an environment that has tunefork and pytest:

```sh
pip install -e .
pytest
tunefork plugins $name
tunefork tune matmul{flags}
```

Every plugin is loaded for `tunefork --help`, so import torch and other heavy libraries inside methods.
"""

_HEURISTIC = '''\
import attrs

import tunefork


@attrs.frozen
class Heuristic(tunefork.Heuristic):
    """Tries very large matmul tiles last."""

    # What it is for. Once installed, it is used wherever this matches, named or not.
    op = "matmul"

    largest: int = attrs.field(default=256 * 128, metadata={"help": "the most elements of a promising tile"})

    def applies(self, problem):
        return {"BM", "BN"} <= problem.space.tunables.keys()

    def defer(self, problem, config):
        return config.get("BM", 1) * config.get("BN", 1) > self.largest
'''

_STRATEGY = '''\
from itertools import islice

import attrs

import tunefork


@attrs.frozen
class Strategy(tunefork.Strategy):
    """Tries some random configs, and then the neighbours of the fastest."""

    starts: int = attrs.field(default=8, metadata={"help": "how many random configs to try"})

    def propose(self, search):
        yield from islice(search.space.sample(search.rng), self.starts)
        while search.pending:
            yield None  # Wait for a trial.
        if usable := [trial for trial in search.trials.values() if search.cost(trial) is not None]:
            yield from search.space.neighbours(min(usable, key=search.cost).config)
'''

_PROVIDER = '''\
import time

import attrs

from tunefork import kit


class Stopwatch(kit.HostBench):
    """Put your device's operations here. This calls a Python function, and times it by the system's clock."""

    timer = "stopwatch"

    def run(self, program, args, kwargs):
        started = time.perf_counter()
        result = program(*args, **kwargs)
        return result, (time.perf_counter() - started) * 1e6


@attrs.frozen
class Provider(kit.BenchProvider):
    """Times a function with the system's clock."""

    def priority(self, device):
        # Return 100 for your own devices, and it is picked for them without being named.
        return -1 if device.kind == "cpu" else None

    def open(self, problem, feed):
        return Stopwatch(problem)
'''

_HANDLER = '''\
import attrs

import tunefork
from tunefork import kit


@attrs.frozen
class Handler(tunefork.Handler):
    """Prints the winner in one line."""

    def finish(self, result):
        if result.ranked:
            print(kit.printable(f"{result.name}: {result.best.config} takes {kit.duration(result.best.time_us)}"))
'''

PARTS = {
    "heuristic": ("heuristics", _HEURISTIC),
    "strategy": ("strategies", _STRATEGY),
    "provider": ("providers", _PROVIDER),
    "handler": ("handlers", _HANDLER),
}

_HOOK = """

@tunefork.hookimpl
def tunefork_{plural}():
    return {{"$name": {title}}}
"""

_TEST = """

class Test{title}(testing.{title}Contract):
    @pytest.fixture
    def {kind}(self):
        return $package.{title}()
"""


def files(kinds: Sequence[str]) -> dict[str, str]:
    parts = [{"kind": kind, "title": kind.title(), "plural": PARTS[kind][0]} for kind in sorted(kinds)]

    def for_each(text: str) -> str:
        return "".join(text.format(**part) for part in parts)

    imports = for_each("from .{kind} import {title}\n")
    return {
        "pyproject.toml": _PROJECT,
        "README.md": _README.format(flags=for_each(" --{kind} $name")),
        "$package/__init__.py": f'"""A plugin for tunefork."""\n\nimport tunefork\n\n{imports}{for_each(_HOOK)}',
        **{f"$package/{kind}.py": PARTS[kind][1] for kind in kinds},
        "tests/test_contracts.py": f"import pytest\n\nimport $package\nfrom tunefork import testing\n{for_each(_TEST)}",
    }
