"""Read and write a table's file. See docs/formats.md."""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from tuner.device import Identity
from tuner.device.files import write_atomically
from tuner.operators import Config
from tuner.operators.geometry import Loop
from tuner.tables.keys import key_from_json
from tuner.tables.model import Contender, Kernel, Kind, Model, Quality
from tuner.tables.table import Entry, Fault, Table, are_siblings

FORMAT = "tuner-table"
VERSION = 1
MOST_BYTES = 32 << 20

_MOST_SIZES = _MOST_TERMS = 64
_MOST_CUTS = 1 << 14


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


def _kernel_fields(item: Kernel | Contender | Entry | Fault) -> dict[str, object]:
    return {"family": item.config.family, "parameters": item.config.parameters, "version": item.version}


def _fault_fields(fault: Fault) -> dict[str, object]:
    return {"operator": fault.operator, **_kernel_fields(fault)}


def _entry_line(entry: Entry) -> str:
    timing = {
        name: getattr(entry, name)
        for name in ("time_us", "default_us", "confirmed", "checked", "build", "date")
    }
    spare = {"spare": _kernel_fields(entry.spare)} if entry.spare else {}
    problem = {"operator": entry.operator, "problem": entry.key}
    return json.dumps({**problem, **_kernel_fields(entry), **timing, **spare})


def _model_lines(model: Model) -> str:
    def lines(items: Iterable[object]) -> str:
        return _lines(f" {json.dumps(item, separators=(',', ':'))}" for item in items)

    head = {name: getattr(model, name) for name in ("operator", "sizes", "build")}
    head |= {"loop": model.loop and model.loop._asdict(), "quality": model.quality._asdict()}
    kernels = (
        _kernel_fields(each)
        | {name: getattr(each, name) for name in ("tile", "resident", "parts", "weights")}
        for each in model.contenders
    )
    lists = {
        "weights": lines(model.weights),
        "kernels": lines(kernels),
        "kinds": lines(kind._asdict() for kind in model.kinds),
        "shapes": json.dumps(model.shapes, separators=(",", ":")),
    }
    return json.dumps(head)[:-1] + "".join(f', "{name}": {text}' for name, text in lists.items()) + "}"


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
        _field(item, "checked", bool),
    )


def _kernel(item: dict[str, Any]) -> Kernel:
    parameters = _field(item, "parameters", dict)
    if not set(map(type, parameters.values())) <= {bool, int, float, str}:
        raise ValueError(f"parameters must be numbers or words, not {parameters!r:.80}")
    return Kernel(Config(_field(item, "family", str), **parameters), _field(item, "version", str))


def _model(item: dict[str, Any]) -> Model:
    sizes, rows = _items(item, "sizes", str), _items(item, "weights", list)
    if not 0 < len(set(sizes)) == len(sizes) <= _MOST_SIZES or len(rows) != 3 * len(sizes) + 4:
        raise ValueError(f"a model needs 1 to {_MOST_SIZES} sizes, and 3 rows of weights for each and 4 more")
    if not 0 < (terms := len(rows[0])) <= _MOST_TERMS:
        raise ValueError(f"a model must have 1 to {_MOST_TERMS} terms")
    loop = None
    if item["loop"] is not None:
        loop = Loop(*(_field(_field(item, "loop", dict), name, str) for name in Loop._fields))
        if loop.size != sizes[-1]:
            raise ValueError(f"a model's loop must be along its last size, not {loop.size!r:.40}")
    contenders = [
        Contender(
            *_kernel(each),
            _counts(each["tile"], len(sizes)),
            _counts([each["resident"]])[0],
            _counts(each["parts"]),
            _weights(each["weights"], terms),
        )
        for each in _items(item, "kernels", dict)
    ]
    kinds = [
        Kind(key_from_json(each["fields"]), _weights(each["weights"], terms), _field(each, "offered", str))
        for each in _items(item, "kinds", dict)
    ]
    shapes = [_counts(shape, len(sizes)) for shape in _items(item, "shapes", list)]
    if (
        not kinds
        or not shapes
        or any(len(k.offered) != len(contenders) or "1" not in k.offered for k in kinds)
    ):
        raise ValueError("a model needs shapes, and kinds that each mark all of its kernels and offer some")
    if sum(len(contender.parts) for contender in contenders) > _MOST_CUTS:
        raise ValueError(f"a model may offer at most {_MOST_CUTS:,} configurations")
    quality = Quality(*(_positive(_field(item, "quality", dict), name, 0.0) for name in Quality._fields))
    weights = [_weights(row, terms) for row in rows]
    operator, build = _field(item, "operator", str), _field(item, "build", str)
    return Model(operator, sizes, loop, weights, contenders, kinds, shapes, build, quality)


def _counts(values: Any, length: int | None = None) -> Sequence[int]:
    if not _is_list(values, {int}, length) or min(values) < 1 or max(values) >> 64:
        raise ValueError(f"a model has {values!r:.60} in place of {length or 'some'} positive whole numbers")
    return values  # type: ignore[no-any-return]


def _weights(values: Any, terms: int) -> Sequence[float]:
    if not _is_list(values, {int, float}, terms) or not all(-1e6 < weight < 1e6 for weight in values):
        raise ValueError(f"a model has {values!r:.60} in place of {terms} weights")
    return values  # type: ignore[no-any-return]


def _is_list(values: Any, kinds: set[type], length: int | None) -> bool:
    return (
        type(values) is list
        and 0 < len(values) == (length or len(values))
        and set(map(type, values)) <= kinds
    )


def _field[T](item: dict[str, Any], name: str, kind: type[T]) -> T:
    if type(value := item[name]) is not kind:
        raise ValueError(f"{name} is {value!r:.40}, but must be of type {kind.__name__}")
    return value


def _items[T](item: dict[str, Any], name: str, kind: type[T]) -> list[T]:
    if not set(map(type, values := _field(item, name, list))) <= {kind}:
        raise ValueError(f"{name} must list only values of type {kind.__name__}")
    return values


def _positive(item: dict[str, Any], name: str, least: float = 1e-12) -> float:
    if type(value := item[name]) not in (int, float) or not least <= value < 1e18:
        raise ValueError(f"{name} is {value!r:.40}, but must be a positive number")
    return float(value)
