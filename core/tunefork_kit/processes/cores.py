"""How many cores this process may really use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path("/")


def usable_cores() -> int:
    """The CPU affinity, capped by any container quota, and shared among the ranks of a torchrun job on this host."""
    cores = min([len(os.sched_getaffinity(0)), *(math.ceil(quota) for quota in _quotas(_ROOT))])
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(1, cores // (int(ranks) if ranks.isdecimal() and int(ranks) else 1))


def _quotas(root: Path) -> Iterator[float]:
    """The quota, in cores, of this process's cgroup and of each one above it."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
        # Inside a container the group's path may not exist, as the mount is the group itself.
        for folder in (mount / part.relative_to("/") for part in (Path(group), *Path(group).parents)):
            if controllers:
                fields = [_read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")]
            else:
                fields = _read(folder / "cpu.max").split()
            if len(fields) == 2 and all(field.isdecimal() and int(field) for field in fields):
                yield int(fields[0]) / int(fields[1])


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
