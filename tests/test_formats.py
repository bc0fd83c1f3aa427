"""The files in golden/ stand for those that users hold. A new format gets new files beside them."""

import itertools
import json
import math
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy import GPU, TOY, Sizes, gpu, pick, save, tile, trial

from tuner.compiler import update_table
from tuner.store import Stage, Status, load_results, read_records
from tuner.tables import TableError, choices, forget_tables, read_table
from tuner.tables.files import MOST_BYTES, checksum, write_table
from tuner.tables.model import Forecast

RESULTS, TABLE = (Path(__file__).parent / "golden" / name for name in ("results-v1.db", "table-v1.json"))
SHIPPED = Path(__file__).parent.parent / "heuristics" / "nvidia-h100-80gb-hbm3-132cu.json"
TEXT = TABLE.read_text()
pytestmark = pytest.mark.usefixtures("home")


def signed(data):
    return json.dumps({**data, "checksum": checksum(data)})


def test_the_golden_results_read_as_they_were_written():
    trials, device = [record.trial for record in read_records([RESULTS])], gpu(architecture="sm_90")
    wrong = {"stage": Stage.RAGGED, "status": Status.WRONG, "message": "out[7] is 0, not 3"}
    assert trials[4] == trial(4, 12.0, 16, device=device, noise=None, drift=1.25)
    assert trial(16, problem=33, device=device, **wrong) in trials
    assert load_results(RESULTS).groupby("run", sort=False).size().tolist() == [57, 4]


def test_new_results_have_the_golden_schema(tmp_path):
    def schema(path):
        with closing(sqlite3.connect(path)) as db:
            statements = [
                sql.split() for (sql,) in db.execute("SELECT sql FROM sqlite_schema WHERE sql > ''")
            ]
            return statements, db.execute(
                "SELECT * FROM pragma_application_id, pragma_user_version"
            ).fetchall()

    assert schema(save(tmp_path / "new.db", [])) == schema(RESULTS)


def test_the_golden_results_compile_to_the_golden_entries(tmp_path):
    new, golden = read_table(update_table([RESULTS], tmp_path / "new.json")[0]), read_table(TABLE)
    assert (new.device, new.entries, new.faults) == (golden.device, golden.entries, golden.faults)


def test_the_golden_table_serves_and_is_written_again_as_it_is(tmp_path):
    assert [pick(m, TABLE).config.tile for m in (16, 20, 90, 256, 1500)] == [2, 2, 4, 8, 32]
    assert [pick(Sizes(m, m, flipped=True), TABLE).config.tile for m in (35, 130, 500)] == [2, 8, 32]
    write_table(read_table(TABLE), tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == TEXT


@given(st.lists(st.integers(1, 5000), min_size=4, max_size=4))
def test_the_documented_rule_predicts_as_the_library_does(sizes):
    model, expected = json.loads(SHIPPED.read_text())["models"][0], []
    kind, units = model["kinds"][0], 132
    for kernel in itertools.compress(model["kernels"], map(int, kind["offered"])):
        for parts in kernel["parts"]:
            *tile, step = kernel["tile"]
            counts = [
                math.ceil(size / extent) for size, extent in zip(sizes, [*tile, step * parts], strict=True)
            ]
            load = math.ceil(math.prod(counts[:-1]) * parts / units)
            x = [*map(math.log, [*counts, load, math.ceil(load / kernel["resident"]), parts]), parts > 1]
            x += [*map(math.log, sizes), *(1 / math.gcd(size, 8) if size % 8 else 0 for size in sizes)]
            expected.append(np.exp(np.dot(x, model["weights"]) + kernel["weights"] + kind["weights"]).sum())
    assert shipped_forecast().squares(sizes) == pytest.approx(expected, rel=1e-3)


@cache
def shipped_forecast():
    model = read_table(SHIPPED).models[0]
    return Forecast(model, model.kinds[0], 132)


@pytest.mark.parametrize(
    "text", ["\ufeff" + TEXT, TEXT.replace("\n", "\r\n"), json.dumps(json.loads(TEXT), indent=4)]
)
def test_a_table_survives_other_line_ends_and_indentation(tmp_path, text):
    (tmp_path / "t.json").write_bytes(text.encode())
    assert read_table(tmp_path / "t.json") == read_table(TABLE)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(content.encode() if isinstance(content, str) else content, cause, id=cause)
        for content, cause in [
            ("", "empty"),
            (TEXT[: len(TEXT) // 2], "truncated"),
            (TEXT.replace('"tile": 4', '"tile": 8', 1), "edited"),
            (TEXT.replace('"toy"', '"toy "', 1), "edited or damaged"),
            (TEXT.replace('"version": 1', '"version": 2'), "version 2, but this tuner reads 1: a newer"),
            ('{"name": "a package"}', "not a tuner table"),
            ("[" * 100_000, "nested too deeply"),
            (TEXT.encode("utf-16"), "not UTF-8"),
            (signed(json.loads(TEXT.replace('"time_us": 8.0', '"time_us": NaN'))), "time_us is nan"),
            (signed(json.loads(TEXT.replace('"tile": 4', '"tile": [4]'))), "numbers or words"),
            (signed(json.loads(TEXT.replace('"faults"', '"flaws"'))), "'faults' is missing"),
        ]
    ],
)
def test_a_bad_table_is_refused_with_its_name_and_the_cause(tmp_path, content, cause):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(TableError, match=rf"bad\.json: .*{cause}"):
        pick(64, tmp_path / "bad.json")


def test_an_oversized_table_is_refused(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(MOST_BYTES + 1)
    with pytest.raises(TableError, match=r"huge\.json: it exceeds the limit of 32 MiB"):
        read_table(tmp_path / "huge.json")


def test_no_value_in_a_well_signed_table_breaks_a_lookup(tmp_path):
    def places(node):
        for name in node if isinstance(node, dict) else {0, len(node) - 1} if node else ():
            yield node, name
            if isinstance(node[name], dict | list):
                yield from places(node[name])

    data, path = json.loads(TEXT), tmp_path / "t.json"
    for node, name in list(places(data)):
        sound = node[name]
        for node[name] in (None, -1, 10**400, "x", [], {}):
            path.write_text(signed(data))
            forget_tables()
            try:
                read_table(path)
            except TableError:
                continue
            for problem in (Sizes(16), Sizes(100), Sizes(1 << 20), Sizes(64, flipped=True)):
                served = [choice.config for choice in choices(TOY, problem, GPU, path)]
                assert tile(1) in served or tile(2) in served
                assert all(map(TOY.declares, served))
        node[name] = sound
