"""Priority groups, by CubeCL's rules: which implementations are tried together, and in what order."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tunefork import UsageError

Group = tuple[Any, Mapping[str, Any]]


def read_groups(groups: Sequence[tuple[Any, Any]], names: Sequence[str]) -> list[Group]:
    read = []
    for group in groups:
        if not isinstance(group, tuple | list) or len(group) != 2 or not isinstance(group[1], Mapping | list | tuple):
            raise UsageError(f'a group is a pair of a priority and members, such as (1, ["flash"]), not {group!r}')
        priority, members = group[0], group[1] if isinstance(group[1], Mapping) else dict.fromkeys(group[1], 0)
        if unknown := [name for name in members if name not in names]:
            raise UsageError(f"a group names {unknown[0]!r}, but the implementations are {', '.join(names)}")
        if not all(isinstance(each, int) or callable(each) for each in (priority, *members.values())):
            raise UsageError(f"a priority is a whole number or a function of the arguments, unlike one in {group!r}")
        read.append((priority, members))
    return read


def batches(names: Sequence[str], groups: Sequence[Group], evaluate: Callable[[Any], int]) -> list[list[str]]:
    """Highest group priority first, then highest member priority. Those in no group join the first batch."""
    ranks: dict[str, tuple[int, int]] = {}
    for priority, members in groups:
        if (of_group := evaluate(priority)) < 0:
            continue
        for name, own in members.items():
            if (rank := (of_group, evaluate(own)))[1] >= 0:
                ranks[name] = max(rank, ranks.get(name, rank))
    first = max(ranks.values(), default=(0, 0))
    ranks.update({name: first for name in names if not any(name in members for _, members in groups)})
    return [[name for name in names if ranks.get(name) == rank] for rank in sorted(set(ranks.values()), reverse=True)]
