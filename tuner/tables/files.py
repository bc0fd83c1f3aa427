"""Read and write a table's file. See docs/formats.md."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import asdict
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, TypeVar

from tuner.device import Identity
from tuner.device.files import write_atomically
from tuner.operators import Config
from tuner.tables.keys import key_from_json
from tuner.tables.model import LOSS_UNIT, Kernel, Model, Quality, Shape
from tuner.tables.table import Entry, Fault, Table, are_siblings

T = TypeVar("T")

FORMAT = "tuner-table"
VERSION = 1
MOST_BYTES = 32 << 20

_MOST_SIZES = 64


class TableError(ValueError):
    """A table cannot be used. The message names its file and the cause."""


def read_table(path: str | os.PathLike[str] | Traversable, only_for: Identity | None = None) -> Table:
    """With `only_for`, a table that cannot serve that device is given without its contents."""
    path = path if isinstance(path, Traversable) else Path(path)
    try:
        return _decode(_parse(_read_text(path)), only_for)
    except OSError as error:
        cause = f"it cannot be read: {error.strerror}"
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text, so it is no tuner table or was saved in another encoding"
    except json.JSONDecodeError as error:
        cause = f"it is truncated or not JSON ({error})"
    except KeyError as error:
        cause = f"the field {error} is missing"
    except RecursionError:
        cause = "it is nested too deeply"
    except (OverflowError, TypeError, ValueError) as error:
        cause = str(error)
    raise TableError(f"table {path}: {cause}")


def write_table(table: Table, path: Path) -> None:
    head = {"format": FORMAT, "version": VERSION, "checksum": "", "device": asdict(table.device)}
    sections = [f'"{name}": {json.dumps(value)}' for name, value in {**head, "date": table.date}.items()]
    sections += [
        f'"entries": {_lines(map(_entry_line, table.entries))}',
        f'"faults": {_lines(json.dumps(_fault_fields(fault)) for fault in table.faults)}',
        f'"models": {_lines(map(_model_lines, table.models))}',
    ]
    text = "{\n" + ",\n".join(sections) + "\n}\n"
    text = text.replace('"checksum": ""', f'"checksum": "{checksum(json.loads(text))}"', 1)
    if len(text) > MOST_BYTES:
        raise TableError(f"table {path}: it would exceed the limit of {MOST_BYTES >> 20} MiB")
    write_atomically(path, text.encode())


def checksum(data: dict[str, Any]) -> str:
    """Of a table's JSON values, so that line ends and indentation do not count."""
    compact = json.dumps({**data, "checksum": ""}, separators=(",", ":"), check_circular=False)
    return hashlib.sha256(compact.encode()).hexdigest()[:32]


def _lines(items: Iterable[str]) -> str:
    return "[" + ",".join(f"\n{item}" for item in items) + "\n]"


def _kernel_fields(item: Kernel | Entry | Fault) -> dict[str, object]:
    return {"family": item.config.family, "parameters": item.config.parameters, "version": item.version}


def _fault_fields(fault: Fault) -> dict[str, object]:
    return {"operator": fault.operator, **_kernel_fields(fault)}


def _entry_line(entry: Entry) -> str:
    timing = {name: getattr(entry, name) for name in ("time_us", "default_us", "confirmed", "build", "date")}
    spare = {"spare": _kernel_fields(entry.spare)} if entry.spare else {}
    problem = {"operator": entry.operator, "problem": entry.key}
    return json.dumps({**problem, **_kernel_fields(entry), **timing, **spare})


def _model_lines(model: Model) -> str:
    head = {name: getattr(model, name) for name in ("operator", "kind", "sizes", "build", "gain")}
    head |= {"quality": model.quality and model.quality._asdict(), "axes": model.axes}
    kernels = _lines(f" {json.dumps(_kernel_fields(kernel))}" for kernel in model.kernels)
    shapes = _lines(f" {json.dumps(shape._asdict(), separators=(',', ':'))}" for shape in model.shapes)
    return f'{json.dumps(head)[:-1]}, "kernels": {kernels}, "shapes": {shapes}}}'


def _read_text(path: Traversable) -> str:
    with path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise ValueError(f"it exceeds the limit of {MOST_BYTES >> 20} MiB")
    return content.decode("utf-8-sig")


def _parse(text: str) -> dict[str, Any]:
    if not text.strip():
        raise ValueError("it is empty")
    data = json.loads(text)
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise ValueError(f'it is not a tuner table, which starts with "format": "{FORMAT}"')
    if (version := _field(data, "version", int)) != VERSION:
        mend = ": a newer tuner wrote it" if version > VERSION else ""
        raise ValueError(f"it has format version {version}, but this tuner reads {VERSION}{mend}")
    if checksum(data) != data["checksum"]:
        raise ValueError("it was edited or damaged (its checksum is wrong); restore it or compile it anew")
    return data


def _decode(data: dict[str, Any], only_for: Identity | None) -> Table:
    device = _field(data, "device", dict)
    identity = [
        _field(device, name, int if name == "compute_units" else str) for name in Identity.__match_args__
    ]
    tuned_on = Identity(*identity)  # type: ignore[arg-type]
    if only_for and not are_siblings(tuned_on, only_for):
        return Table(tuned_on)
    return Table(
        tuned_on,
        [_entry(item) for item in _items(data, "entries", dict)],
        [_model(item) for item in _items(data, "models", dict)],
        [Fault(_field(item, "operator", str), *_kernel(item)) for item in _items(data, "faults", dict)],
    )


def _entry(item: dict[str, Any]) -> Entry:
    return Entry(
        _field(item, "operator", str),
        key_from_json(item["problem"]),
        *_kernel(item),
        _positive(item, "time_us"),
        None if item["default_us"] is None else _positive(item, "default_us"),
        _field(item, "confirmed", bool),
        _field(item, "build", str),
        _field(item, "date", str),
        _kernel(_field(item, "spare", dict)) if "spare" in item else None,
    )


def _kernel(item: dict[str, Any]) -> Kernel:
    parameters = _field(item, "parameters", dict)
    if not set(map(type, parameters.values())) <= {bool, int, float, str}:
        raise ValueError(f"parameters must be numbers or words, not {parameters!r:.80}")
    return Kernel(Config(_field(item, "family", str), **parameters), _field(item, "version", str))


def _model(item: dict[str, Any]) -> Model:
    sizes, axes = _items(item, "sizes", str), _items(item, "axes", list)
    kernels = [_kernel(kernel) for kernel in _items(item, "kernels", dict)]
    shapes = [
        Shape(_items(shape, "sizes", int), _items(shape, "losses", int), _field(shape, "measured", str))
        for shape in _items(item, "shapes", dict)
    ]
    if not kernels or not shapes or len(sizes) > _MOST_SIZES or len(axes) > 4 * _MOST_SIZES:
        raise ValueError(f"a model needs kernels, shapes and at most {_MOST_SIZES} sizes")
    for shape in shapes:
        if tuple(map(len, shape)) != (len(sizes), len(kernels), len(kernels)):
            raise ValueError("a model's shape must have each of its sizes, and a loss for each kernel")
        if any(abs(size) >> 64 for size in shape.sizes):
            raise ValueError("a model's sizes must fit in 64 bits")
        if min(shape.losses) < 0 or max(shape.losses) > 100 * LOSS_UNIT:
            raise ValueError(f"a model's losses must be from 0 to {100 * LOSS_UNIT}")
    for axis in axes:
        if len(axis) != 2 * len(sizes) or not all(type(w) in (int, float) and abs(w) < 1e6 for w in axis):
            raise ValueError(f"a model's axis must be {2 * len(sizes)} numbers, not {axis!r:.80}")
    quality = None
    if item["quality"] is not None:
        quality = Quality(*(_positive(_field(item, "quality", dict), name, 0.0) for name in Quality._fields))
    operator, kind = _field(item, "operator", str), key_from_json(item["kind"])
    build, gain = _field(item, "build", str), _positive(item, "gain")
    return Model(operator, kind, sizes, axes, kernels, shapes, build, gain, quality)


def _field(item: dict[str, Any], name: str, kind: type[T]) -> T:
    if type(value := item[name]) is not kind:
        raise ValueError(f"{name} is {value!r:.40}, but must be of type {kind.__name__}")
    return value


def _items(item: dict[str, Any], name: str, kind: type[T]) -> list[T]:
    if not set(map(type, values := _field(item, name, list))) <= {kind}:
        raise ValueError(f"{name} must list only values of type {kind.__name__}")
    return values


def _positive(item: dict[str, Any], name: str, least: float = 1e-12) -> float:
    if type(value := item[name]) not in (int, float) or not least <= value < 1e18:
        raise ValueError(f"{name} is {value!r:.40}, but must be a positive number")
    return float(value)
