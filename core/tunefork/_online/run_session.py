"""A takeover across processes: settings pass down through the environment, and each choice passes up through a file.

The file is in the memory of one process, and the others open it through /proc. So it needs no folder that can be
written, and it is gone with that process, however that ends.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import statistics
import sys
import time
import uuid
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._boot._tunefork_exit import is_open
from .._model.problem import Adapter
from .._model.result import Result
from .._plugins.registry import installed
from .._run.environment import SESSION, read_bundle, read_store, session
from .._text import columns, printable

_BOOT = str(Path(__file__).parents[1] / "_boot")


def begin(settings: Mapping[str, Any]) -> bool:
    """Have this process and its children follow `settings`. Returns whether it is the first, which must `end`."""
    current = session()
    first = not current
    if "store" in settings:  # Children may start in another folder.
        settings = {**settings, "store": str(read_store(settings["store"]) or "off")}
    if settings.get("bundle"):
        settings = {**settings, "bundle": str(read_bundle(settings["bundle"]))}
    if first:
        name = uuid.uuid4().hex
        hosts = [adapter.host for adapter in installed(Adapter).values() if adapter.host]
        current = {"id": name, "choices": _new_file(name), "started": time.time(), "hosts": hosts, "settings": {}}
        with contextlib.suppress(FileNotFoundError):  # Its pyproject.toml has the overrides for all processes.
            current["folder"] = os.getcwd()
    if current.get("gives_way") and settings.get("all"):
        current["budgets"] = None
    os.environ[SESSION] = json.dumps({**current, "settings": {**current["settings"], **settings}})
    # An empty entry is the working folder, but an empty variable has no entry.
    entries = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    os.environ["PYTHONPATH"] = os.pathsep.join([_BOOT, *(entry for entry in entries if entry != _BOOT)])
    return first


def ask_for(**wishes: object) -> None:
    """Tell the session's processes more than settings.

    `collect` and `profile` are folders, in which they leave what a bundle and a profile need. `budgets` has the seconds
    for each key of a kernel, by its name, and no other kernel is then searched beyond its own configs. With
    `gives_way`, that ends if the program itself asks for `all`. With `shapes`, a profile counts calls by their sizes.
    """
    os.environ[SESSION] = json.dumps({**session(), **wishes})


def budget_of(function: Any) -> float | None:
    """The seconds that `tunefork optimize` allows each key of the kernel made from this function. None for no limit."""
    budgets = session().get("budgets")
    return None if budgets is None else float(budgets.get(function.__name__, 0))


def _new_file(name: str) -> str | None:
    """The path of a new file for the choices, or None if none can be written. There is then no summary."""
    with contextlib.suppress(OSError), open(os.memfd_create(f"tunefork-run-{name}"), "wb", buffering=0) as file:
        file.write(b"\n")
        # A standard stream that is closed must not come to mean this file.
        return f"/proc/{os.getpid()}/fd/{fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 3)}"
    return None


def descriptor(path: str) -> int:
    """The number that the file of choices has in the process that holds it."""
    return int(os.path.basename(path))


def hand_over(pid: int) -> None:
    """Have choices go to the fork `pid`, which prints them once the process that began the session has ended."""
    current = session()
    path = f"/proc/{pid}/fd/{descriptor(current['choices'])}"
    os.environ[SESSION] = json.dumps({**current, "choices": path, "summary_pid": pid, "command_pid": os.getpid()})


def report(kernel: str, origin: str, result: Result | None, seconds: float) -> None:
    entry: dict[str, Any] = {"kernel": kernel, "origin": origin, "seconds": seconds}
    if result is not None:
        entry.update(checked=result.checked is not None)
        # Any other baseline is a config that nobody would have run.
        if result.baseline.config == result.default:
            entry.update(speedup=result.speedup)
    if result is not None and origin == "tuned":
        entry.update(
            tried=len(result.trials), failed=sum(t.status not in ("ok", "duplicate", "rejected") for t in result.trials)
        )
    _append(entry)


def report_left_alone(kernel: str, why: str) -> None:
    _append({"remark": f"{kernel} runs as written: {why}"})


def report_fault(message: str) -> None:
    """Have the command fail in the end, even if the program catches the error."""
    _append({"fault": message})


def _append(entry: Mapping[str, Any]) -> None:
    if not is_open(current := session()):
        return
    path = current["choices"]
    # One write to a file opened for appending, so that processes do not mix their lines.
    with contextlib.suppress(OSError), os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file:
        file.write(json.dumps(entry).encode() + b"\n")


def end(path: str | None, summary: bool) -> None:
    """Close the file of choices at `path`, unless there is none or the program has closed it."""
    with contextlib.suppress(OSError):
        if path is not None and os.readlink(path).startswith("/memfd:tunefork-run-"):
            if summary:
                print_summary(path)
            os.close(descriptor(path))


def print_summary(path: str) -> None:
    """Print a line for each kernel in the file of choices at `path`, if there is a stderr to print it on."""
    kernels: dict[str, list[dict[str, Any]]] = {}
    remarks: dict[str, None] = {}
    faults: dict[str, None] = {}
    with contextlib.suppress(OSError, ValueError):
        for line in Path(path).read_text().splitlines():
            with contextlib.suppress(ValueError):
                entry = json.loads(line)
                if "fault" in entry:
                    faults[f"tunefork: {entry['fault']}"] = None
                elif "remark" in entry:
                    remarks[entry["remark"]] = None
                else:
                    kernels.setdefault(entry["kernel"], []).append(entry)
        if sys.stderr is not None:
            print("\n".join(map(printable, [*_summary(kernels), *remarks, *faults])), file=sys.stderr, flush=True)


def _summary(kernels: Mapping[str, list[dict[str, Any]]]) -> list[str]:
    if not kernels:
        return ["tunefork: no kernel chose a config"]
    rows = [["kernel", "tuned", "stored", "guessed", "unchecked", "trials", "failed", "seconds", "speed-up"]]
    for name, entries in kernels.items():
        origins = Counter(entry["origin"] for entry in entries)
        counts = [origins["tuned"], origins["stored"], origins["nearest"] + origins["heuristic"]]
        counts.append(sum(entry.get("checked") is False for entry in entries))
        counts += [sum(entry.get(what, 0) for entry in entries) for what in ("tried", "failed")]
        speedups = [entry["speedup"] for entry in entries if "speedup" in entry]
        speedup = f"{statistics.geometric_mean(speedups):.2f}x" if speedups else "-"
        rows.append([name, *map(str, counts), f"{sum(entry['seconds'] for entry in entries):.1f}", speedup])
    origins = Counter(entry["origin"] for entries in kernels.values() for entry in entries)
    guessed = origins["nearest"] + origins["heuristic"]
    return [
        f"tunefork: {origins['tuned']} tuned, {origins['stored']} stored, {guessed} guessed",
        *columns(rows, left=1),
    ]
