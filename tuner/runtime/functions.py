"""The one-call functions keep the operators that they configure, so that a second call is as quick as one."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from tuner.tables import forget_tables


def configured[T](make: Callable[..., T], *arguments: Any) -> T:
    """`make(*arguments)`, remembered. The arguments are descriptions, never arrays."""
    try:
        return _remembered(make, *arguments)  # type: ignore[no-any-return]
    except TypeError:
        # Perhaps only that an argument cannot be hashed: configuring either takes it or names it.
        pass
    return make(*arguments)


@lru_cache(maxsize=512, typed=True)
def _remembered(make: Callable[..., Any], *arguments: Any) -> Any:
    return make(*arguments)


def reload_tables() -> None:
    """Reads the tables again for whatever is configured from now on, the one-call functions included."""
    forget_tables()
    _remembered.cache_clear()
