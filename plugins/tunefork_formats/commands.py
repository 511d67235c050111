"""`tunefork export` hands records to an `Exporter`, and `tunefork import` puts files' configs in the store."""

from __future__ import annotations

import os
from pathlib import Path

import click

import tunefork
from tunefork import Exporter, UsageError
from tunefork.kit import printable

from .detection import FORMATS, UnknownFormat, files_in, is_store, read_file
from .found import Found
from .writing import warn

_store_flag = click.option("--store", metavar="DIR", help="The store.  [default: ~/.cache/tunefork]")


@click.command()
@click.argument("spelling", metavar="FORMAT")
@click.argument("names", nargs=-1, metavar="[KERNEL | ID]...")
@click.option("-o", "--out", type=click.Path(), help="The file or folder to write.  [default: here]")
@click.option("--device", metavar="TEXT", help="Only the records whose device has this in its name.")
@click.option("--replace", is_flag=True, help="Start each file afresh, whatever it holds.")
@_store_flag
def export(
    spelling: str, names: tuple[str, ...], out: str | None, device: str | None, replace: bool, store: str | None
) -> None:
    """Write the store's results, or those of some kernels, for production or for other tools.

    \b
    FORMAT is one of:
      pin     the winners in one small file, which serves as a store
      python  a module of triton.Configs with a lookup by shape
      vllm    fused-MoE, GEMM or Mamba tables, as in vllm:dtype=fp8_w8a8,block_shape=128x128
      sglang  the same for SGLang; `tunefork plugins formats` lists the options
      fla     config files for flash-linear-attention
      t4      all the trials, in T4
      csv     all the trials, as recorded spaces

    Plugins may add others, which `tunefork plugins` lists.
    """
    exporter = tunefork.lookup(Exporter, spelling)
    if not (records := tunefork.stored(*names, store=store)):
        raise UsageError("the store has no results: tune something first")
    chosen = [record for record in records if (device or "").lower() in record.device.lower()]
    if not chosen:
        devices = ", ".join(sorted({record.device for record in records}))
        raise UsageError(printable(f"no record's device has {device!r} in its name: there are {devices}"))
    target = None if out is None else Path(out).expanduser()
    if target is not None and str(out).endswith(os.sep):
        try:
            target.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(printable(f"cannot make the folder {out}: {error.strerror}")) from None
    if not (written := exporter.export(chosen, target, replace)):
        raise UsageError(printable(f"none of these records can be written as {spelling.partition(':')[0]}"))
    for path in written:
        click.echo(printable(f"wrote {path}"))


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--format", "forced", type=click.Choice(FORMATS), help="By default, it is detected.")
@click.option("--kernel", metavar="NAME", help="The kernel that the configs are for, in place of the file's.")
@_store_flag
def import_(paths: tuple[Path, ...], forced: str | None, kernel: str | None, store: str | None) -> None:
    """Merge stores and pin files into the store, and keep other tools' configs to start searches from.

    PATHS are files, which may be gzipped, or folders of them.
    """
    passed_over: list[Path] = []
    files = [file for path in paths for file in _read(path, forced, passed_over)]
    if kernel is not None and (not kernel or any(found is None for _, _, found in files)):
        raise UsageError("--kernel takes a name, and is only for other tools' files")
    for path, kind, found in files:
        if found is None:
            counts = tunefork.merge_store(path, store=store)
            outcome = ", ".join(f"{count} {what}" for what, count in counts.items())
        else:
            name = kernel or found.kernel
            count = tunefork.import_configs(
                found.configs, origin=f"{path.name} ({kind})", kernel=name, device=found.device, store=store
            )
            target = name or "any kernel with such sizes and tunables (--kernel names one)"
            outcome = f"1 config for {target}" if count == 1 else f"{count} configs for {target}"
        click.echo(printable(f"{path} ({kind}): {outcome}"))
    if passed_over:
        total = len(files) + len(passed_over)
        click.echo(printable(f"imported {len(files):,} of {total:,} files, and {_left(passed_over)}"))


def _left(passed_over: list[Path]) -> str:
    return f"passed over {len(passed_over):,}, such as {passed_over[0]}: name one alone to see why"


def _read(path: Path, forced: str | None, passed_over: list[Path]) -> list[tuple[Path, str, Found | None]]:
    """The files of a folder that cannot be imported are added to `passed_over`."""
    if path.is_dir() and forced in (None, "store") and is_store(path):
        return [(path, "store", None)]
    if forced == "store":
        raise UsageError(printable(f"{path} is not a store's folder"))
    if not path.is_dir():
        return [_read_file(path, forced)]
    files, left = [], []
    for file in files_in(path):
        try:
            files.append(_read_file(file, forced))
        except UsageError as error:
            left.append(file)
            if not isinstance(error, UnknownFormat):
                warn(f"passed over: {error}")
    if not files:
        tried = f"; {_left(left)}" if left else ""
        raise UsageError(printable(f"{path} has no file that can be imported{tried}"))
    passed_over += left
    return files


def _read_file(path: Path, forced: str | None) -> tuple[Path, str, Found | None]:
    kind, found = read_file(path, forced)
    if found is not None and not found.configs:
        raise UsageError(printable(f"{path} ({kind}) has no config that works"))
    return path, kind, found and Found(kernel=found.kernel, device=found.device, configs=found.configs)
