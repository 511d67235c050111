"""How many cores, and how much memory, this process may really use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path("/")


def usable_cores() -> int:
    """The CPU affinity, capped by any container quota, and shared among the ranks of a torchrun job on this host."""
    cores = min([len(os.sched_getaffinity(0)), *(math.ceil(quota) for quota in _quotas(_ROOT))])
    return max(1, cores // _local_ranks())


def usable_memory() -> int:
    """The host's memory in bytes, capped and shared likewise."""
    files = (
        folder / ("memory.limit_in_bytes" if is_old else "memory.max") for folder, is_old in _groups(_ROOT, "memory")
    )
    limits = [int(text) for text in map(_read, files) if text.isdecimal()]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits]) // _local_ranks()


def _local_ranks() -> int:
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    return int(ranks) if ranks.isdecimal() and int(ranks) else 1


def _quotas(root: Path) -> Iterator[float]:
    """The quota, in cores, of this process's cgroup and of each one above it."""
    for folder, is_old in _groups(root, "cpu"):
        if is_old:
            fields = [_read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")]
        else:
            fields = _read(folder / "cpu.max").split()
        if len(fields) == 2 and all(field.isdecimal() and int(field) for field in fields):
            yield int(fields[0]) / int(fields[1])


def _groups(root: Path, controller: str) -> Iterator[tuple[Path, bool]]:
    """The folders of this process's cgroup and of each one above it, and whether they are of cgroup v1."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            # Inside a container the group's path may not exist, as the mount is the group itself.
            for part in (Path(group), *Path(group).parents):
                yield mount / part.relative_to("/"), bool(controllers)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
