"""The searches of the sample store, and its maker: `cd tests && python -m support.sample_store FOLDER`.

A sample stands for the stores that users have. Once its format is released, never make it again: add another beside it.
"""

import contextlib
import enum
import functools
import shutil
import sys
from pathlib import Path

import torch

import tunefork
from support import command
from tunefork import Space


class Named:
    """A function that the store knows by its name, and so alike under every version of Python."""

    def __init__(self, fn):
        functools.update_wrapper(self, fn)

    def __tunefork_identity__(self):
        return self.__name__

    def __call__(self, *args, **kwargs):
        return self.__wrapped__(*args, **kwargs)


class Layout(enum.Enum):
    ROWS = "rows"


@Named
def row_sums(x, *options, rows, wide=torch.float32, order=("m", "n")):
    if rows == 0:
        raise ValueError("a block needs a row")
    return torch.cat([part.to(wide).sum(1) for part in x.split(rows)]).float() + (rows == 3)


@Named
def reference(x, *options):
    return x.sum(1)


@Named
def gather(x, index, n, block):
    return torch.cat([x[part] for part in index.split(block)])


def search(store, rows=64, **settings):
    """With a key of every kind of value, and configs that fail."""
    x = torch.arange(rows * 8.0).reshape(8, rows).t()
    space = Space(rows=[1, 0, 3, 5, 64], wide=[torch.float64], order=[("n", "m")]).where(lambda rows: rows != 5)
    return tunefork.tune(
        row_sums,
        args=(x, 0.5, float("inf"), None, True, "é/..", (2, (3, 4)), torch.bfloat16, Layout.ROWS),
        space=space,
        reference=reference,
        check={"rtol": 1e-6},
        provider="cpu:isolate=false",
        store=store,
        **settings,
    )


def call_autotuned(store, n, **settings):
    tuned = tunefork.autotune([{"block": 1}, {"block": 16}, {"block": 256}], key=["n"], store=store, **settings)(gather)
    tuned(torch.ones(8), torch.arange(n) % 8, n=n)
    return tuned


def call_chooser(store):
    slow = Named(lambda x: torch.stack([row.sum() for row in x]))
    chooser = tunefork.choose({"loop": slow, "sum": reference}, store=store)
    chooser(torch.ones(64, 4))
    return chooser


class _CtrlC(tunefork.Handler):
    def trial(self, trial):
        if trial.status == "wrong":
            raise KeyboardInterrupt


def make(folder):
    store = folder / "store"
    search(store)
    with contextlib.suppress(tunefork.Interrupted):
        search(store, rows=128, handlers=[_CtrlC()])
    for n, mode in ((64, "tune"), (256, "tune"), (12, "record")):
        call_autotuned(store, n, mode=mode)
    call_chooser(store)
    configs = [({"n": 4096}, {"block": 256}), ({"n": 4096}, {"block": 16}), ([8, "float32"], {"block": 1})]
    tunefork.import_configs(configs, origin="notes.json", kernel="gather", device="Card 9", store=store)
    flags = ["--shape", "M=16,N=64", "--max-trials", "3", "--provider", "cpu", "--store", store, "--json"]
    (folder / "result.json").write_text(command.tunefork("tune", "rmsnorm", *flags, check=True).stdout)
    command.tunefork("export", "pin", "--store", store, "-o", folder / "pins.json", check=True)
    shutil.rmtree(store / ".locks")


if __name__ == "__main__":
    from support import sample_store  # Records name the module that defines their function.

    sample_store.make(Path(sys.argv[1]).resolve())
