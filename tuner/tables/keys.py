"""A problem's key, as the stored formats hold it."""

from typing import Any

from tuner.operators import Key
from tuner.operators.problems import KeyValue, is_size

# Equal for equal keys, whatever the order of their fields.
Fields = frozenset[tuple[str, KeyValue]]


def fields_of(key: Key) -> Fields:
    return frozenset(key.items())


def kind_of(key: Key) -> Key:
    """What is left of a key without its sizes: dtypes, layout and the like."""
    return {name: value for name, value in key.items() if not is_size(value)}


def sizes_of(key: Key) -> dict[str, Any]:
    return {name: value for name, value in key.items() if is_size(value)}


def key_from_json(fields: object) -> Key:
    if not isinstance(fields, dict):
        raise ValueError(f"a problem must be an object, not {fields!r:.40}")
    is_flat = {list, dict}.isdisjoint(map(type, fields.values()))
    return fields if is_flat else {name: _hashable(value) for name, value in fields.items()}


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        raise ValueError(f"a problem's field cannot be {value!r:.40}")
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
