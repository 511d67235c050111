"""A takeover across processes: settings pass down through the environment, and each choice passes up through a file."""

from __future__ import annotations

import contextlib
import json
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._adapters import Adapter
from ._preferences import SESSION, read_store, session
from ._registry import installed
from ._result import Result
from ._text import columns, printable

_BOOT = str(Path(__file__).with_name("_boot"))


def begin(settings: Mapping[str, Any]) -> bool:
    """Have this process and its children follow `settings`. Returns whether it is the first, which must `end`."""
    outer = session()
    if "store" in settings:  # Children may start in another folder.
        settings = {**settings, "store": str(read_store(settings["store"]) or "off")}
    if not outer:
        handle, path = tempfile.mkstemp(prefix="tunefork-run-", suffix=".jsonl")
        os.close(handle)
        hosts = [adapter.host for adapter in installed(Adapter).values() if adapter.host]
    base = outer or {"choices": path, "started": time.time(), "hosts": hosts, "settings": {}}
    os.environ[SESSION] = json.dumps({**base, "settings": {**base["settings"], **settings}})
    others = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry not in ("", _BOOT)]
    os.environ["PYTHONPATH"] = os.pathsep.join([_BOOT, *others])
    return not outer


def report(kernel: str, origin: str, result: Result | None, seconds: float) -> None:
    if (path := session().get("choices")) is None:
        return
    entry: dict[str, Any] = {"kernel": kernel, "origin": origin, "seconds": seconds}
    if result is not None:
        entry.update(checked=result.checked is not None, speedup=result.speedup)
    if result is not None and origin == "tuned":
        entry.update(tried=len(result.trials), failed=sum(trial.time_us is None for trial in result.trials))
    # One write to a file opened for appending, so that processes do not mix their lines. It is gone after `end`.
    with contextlib.suppress(OSError), os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file:
        file.write(json.dumps(entry).encode() + b"\n")


def end(path: str, summary: bool) -> None:
    kernels: dict[str, list[dict[str, Any]]] = {}
    with contextlib.suppress(OSError):
        for line in Path(path).read_text().splitlines():
            with contextlib.suppress(ValueError):
                entry = json.loads(line)
                kernels.setdefault(entry["kernel"], []).append(entry)
        os.unlink(path)
    with contextlib.suppress(OSError, ValueError):
        if summary:
            print("\n".join(map(printable, _summary(kernels))), file=sys.stderr, flush=True)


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
