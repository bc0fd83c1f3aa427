"""Problems that people write: our CSV, ACL's and DeepBench's shape lists, and one problem on one line."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

from tuner.workloads.rows import MAX_PROBLEMS, OWN_COLUMNS, Operators, Row, Skipped, fields_taken, spelling_of

_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 100
_ACL_COLUMNS = ["m", "n", "k", "batch"]
_DEEPBENCH_COLUMNS = {"set": "name", "m": "n", "n": "m", "a_t": "adj_rhs", "b_t": "adj_lhs"}  # column-major
_REMARK_COLUMNS = ("note", "notes", "comment", "comments", "remark", "remarks", "description")
_TOTALS = ("total", "totals", "grand total")
_NUMBER = re.compile(r"[-+]?\d[\d.,]*([eE][-+]?\d+)?")
_EXAMPLE = "m=384,n=3072,k=768"


def read_inline(text: str) -> Row:
    fields: dict[str, str] = {}
    for part in filter(str.strip, text.split(",")):
        name, _, value = (piece.strip() for piece in part.partition("="))
        if not (name and value):
            raise ValueError(f"{text}: {part.strip()!r} must be a field and its value, as in {_EXAMPLE}")
        if name in fields:
            raise ValueError(f"{text}: {name} is given twice")
        fields[name] = value
    return Row(text, fields)


def read_csv(text: str, source: str, operators: Operators) -> Iterator[Row | Skipped]:
    """A header names the columns of the rows below it. Without one, they are ACL's M,N,K,B."""
    if len(set(text.split("\n"))) > MAX_PROBLEMS + _MOST_TITLE_LINES:
        raise ValueError(f"{source}: a CSV may have at most {MAX_PROBLEMS:,} different rows")
    known = [*OWN_COLUMNS, *_REMARK_COLUMNS]
    known += [name for operator in operators.values() for name in fields_taken(operator)]
    columns: list[str] = []
    is_headless = False
    for place, cells in _records(text, source, _delimiter(text, source, known)):
        filled = [cell for cell in cells if cell]
        if _is_header(cells, known):
            columns = [spelling_of(cell, [*known, *_DEEPBENCH_COLUMNS]) for cell in cells]
            if {"m", "n", "k", "B"} <= {*columns}:
                columns[columns.index("B")] = "batch"  # as ACL names it
            if {"a_t", "b_t"} <= {*columns}:
                columns = [_DEEPBENCH_COLUMNS.get(name, name) for name in columns]
            if twice := [name for name in columns if name and columns.count(name) > 1]:
                raise ValueError(f"{place}: there are two columns named {twice[0]!r}")
        elif filled[0].lower().rstrip(":") in _TOTALS:
            yield Skipped(place, "it is a row of totals")
        elif columns:
            yield Row(place, _fields(place, columns, cells))
        elif is_headless or _is_shape(filled):
            is_headless = True
            if len(filled) != len(_ACL_COLUMNS):
                raise ValueError(
                    f"{place}: it has {len(filled)} values, but without a header, such as m,n,k, "
                    "each line must be the four sizes M,N,K,B"
                )
            yield Row(place, dict(zip(_ACL_COLUMNS, filled, strict=True)))
        elif len(filled) == len(_ACL_COLUMNS) and all(len(cell.split()) == 1 for cell in filled):
            raise ValueError(f"{place}: a header must name fields, such as m,n,k, not {','.join(filled)}")


def _fields(place: str, columns: Sequence[str], cells: Sequence[str]) -> dict[str, str]:
    named = max(index for index, name in enumerate(columns) if name) + 1
    if any(cells[named:]):
        raise ValueError(f"{place}: it has more values than the header has names: {','.join(columns)}")
    pairs = zip(columns, cells, strict=False)
    return {name: cell for name, cell in pairs if name and cell and name not in _REMARK_COLUMNS}


def _records(text: str, source: str, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """Each record that is neither blank nor a comment, with its place."""
    lines = ("\n" if line.startswith(("# ", "```")) else line for line in io.StringIO(text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                yield f"{source}:{line}", cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{source}:{line}: this is not CSV: {error}") from None


def _delimiter(text: str, source: str, known: Sequence[str]) -> str:
    """The one that splits the first header or shape. Lines above that are titles."""
    for line in text.split("\n", _MOST_TITLE_LINES)[:_MOST_TITLE_LINES]:
        for delimiter in _DELIMITERS:
            for _, cells in _records(line, source, delimiter):
                if _is_header(cells, known) or _is_shape(cells):
                    return delimiter
    raise ValueError(
        f"{source}: it has no header, such as m,n,k, and is not a shape list of Arm Compute Library, "
        "a TunableOp file, or a rocBLAS or hipBLASLt log"
    )


def _is_header(cells: Sequence[str], known: Sequence[str]) -> bool:
    if any(_NUMBER.fullmatch(cell) for cell in cells):
        return False
    return sum(spelling_of(cell, known) in known for cell in cells if cell) >= 2


def _is_shape(cells: Sequence[str]) -> bool:
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    return numbers >= 3 or numbers == len(cells) > 1
