"""A problem's key, as the stored formats hold it."""

from typing import Any

from tuner.operators import Key


def key_from_json(fields: object) -> Key:
    if not isinstance(fields, dict):
        raise ValueError(f"a problem must be an object, not {fields!r:.40}")
    return {name: _hashable(value) for name, value in fields.items()}


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        raise ValueError(f"a problem's field cannot be {value!r:.40}")
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
