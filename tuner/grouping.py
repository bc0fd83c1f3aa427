"""Sort items into groups, keeping their order."""

from collections.abc import Callable, Hashable, Iterable


def grouped[T, H: Hashable](items: Iterable[T], name_of: Callable[[T], H]) -> dict[H, list[T]]:
    groups: dict[H, list[T]] = {}
    for item in items:
        groups.setdefault(name_of(item), []).append(item)
    return groups
