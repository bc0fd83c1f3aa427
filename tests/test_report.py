import base64
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from commands import invoke, store_race
from devices import DESKTOP_GPU

from tuner.compiler import compiling
from tuner.operators import key_of
from tuner.operators.matmul import MATMUL
from tuner.report import trials
from tuner.report.findings import name_of
from tuner.store import Demand, read_records

HOSTILE = "<script>alert(1)</script>$^$\x07"
SMALL, LARGE = MATMUL.problem(m=64, n=64, k=64), MATMUL.problem(m=512, n=512, k=512)

pytestmark = pytest.mark.usefixtures("home")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += f" {data}"


@pytest.fixture(scope="module")
def configs():
    return [config for config in MATMUL.candidates(LARGE, DESKTOP_GPU) if config.family == "tiled"]


@pytest.fixture
def results(tmp_path, configs):
    default, quick, wrong = configs[:3]
    path, identity = tmp_path / "results.db", replace(DESKTOP_GPU.identity, name=HOSTILE)
    store_race(path, identity, MATMUL, SMALL, {default: 40, quick: 10})
    store_race(path, identity, MATMUL, LARGE, {default: 1000, quick: 2000, wrong: None}, message=HOSTILE)
    return path


def test_the_figures_follow_from_the_timings_and_counts(results, tmp_path):
    invoke("report", results, "-o", tmp_path / "once.html")
    text = Page(tmp_path / "once.html").text
    assert "30 us saved of the workload's 1.04 ms, with each problem run once" in text
    assert "2.00x geometric mean over 2 problems" in text
    assert "wrong matmul tiled 1" in text

    counted = ["--workload", "m=64,n=64,k=64,count=100", "--workload", "m=512,n=512,k=512"]
    invoke("report", results, "-o", tmp_path / "counted.html", *counted)
    text = Page(tmp_path / "counted.html").text
    assert "3 ms saved of the workload's 5 ms 2.50x faster" in text


def test_the_headline_says_what_it_leaves_out(results, tmp_path):
    invoke("report", results, "-o", tmp_path / "page.html", "--workload", "m=64..65,n=64,k=64")
    assert "of the workload's 40 us, leaving out 1 problem whose" in Page(tmp_path / "page.html").text


def test_a_problem_counts_as_in_the_latest_run_that_had_it(tmp_path, configs):
    path, times = tmp_path / "results.db", dict(zip(configs, (40, 10), strict=False))
    for problem, calls, name in ((SMALL, 7, "old"), (LARGE, 10, "ffn"), (SMALL, 90, "attention")):
        workload = [Demand("matmul", key_of(problem), calls, name)]
        store_race(path, DESKTOP_GPU.identity, MATMUL, problem, times, workload=workload)
    invoke("report", path, "-o", tmp_path / "page.html")
    text = Page(tmp_path / "page.html").text
    assert "3 ms saved of the workload's 4 ms 4.00x faster" in text
    assert "attention f32" in text and "ffn f32" in text and "old f32" not in text


def test_the_roofs_come_from_the_devices_tables_too_and_never_from_one_problem(tmp_path, configs):
    store_race(tmp_path / "one.db", DESKTOP_GPU.identity, MATMUL, LARGE, {configs[0]: 1000})
    invoke("report", tmp_path / "one.db", "-o", tmp_path / "page.html")
    assert "of the measured roofline" not in Page(tmp_path / "page.html").text
    for size in (256, 1024, 2048):
        problem, time_us = MATMUL.problem(m=size, n=size, k=size), 250 * (size / 512) ** 3
        store_race(tmp_path / "more.db", DESKTOP_GPU.identity, MATMUL, problem, {configs[0]: time_us})
    invoke("compile", tmp_path / "more.db")
    invoke("report", tmp_path / "one.db", "-o", tmp_path / "page.html")
    assert "25% of the measured roofline" in Page(tmp_path / "page.html").text


def test_the_quality_is_the_tables_own_and_is_not_fitted_twice(tmp_path, configs, monkeypatch):
    for m in range(64, 64 * 17, 64):
        times = {configs[0]: 2.0 * m, configs[1]: 1.0 * m}
        store_race(tmp_path / "r.db", DESKTOP_GPU.identity, MATMUL, MATMUL.problem(m=m, n=512, k=512), times)
    invoke("report", tmp_path / "r.db", "-o", tmp_path / "fitted.html")
    assert "matmul f32 16 100% 100% 50% 100%" in Page(tmp_path / "fitted.html").text
    invoke("compile", tmp_path / "r.db")
    monkeypatch.setattr(compiling, "fit_model", lambda *_: pytest.fail("a model was fitted"))
    invoke("report", tmp_path / "r.db", "-o", tmp_path / "read.html")
    assert Page(tmp_path / "read.html").text == Page(tmp_path / "fitted.html").text


def test_the_page_is_self_contained_and_users_text_stays_text(results, tmp_path):
    invoke("report", results, "-o", tmp_path / "page.html", "--workload", f"m=64,n=64,k=64,name={HOSTILE}")
    page = Page(tmp_path / "page.html")
    assert "script" not in page.tags
    assert f"Tuning report: {HOSTILE}" in page.text
    charts = [re.fullmatch(r"data:image/svg\+xml;base64,(.+)", address)[1] for address in page.addresses]
    texts = ["".join(ElementTree.fromstring(base64.b64decode(chart)).itertext()) for chart in charts]
    assert len(texts) == 3
    assert HOSTILE[:-1] in texts[0]


def test_results_with_no_timing_still_show_their_failures(tmp_path, configs):
    store_race(tmp_path / "results.db", DESKTOP_GPU.identity, MATMUL, SMALL, {configs[0]: None})
    invoke("report", tmp_path / "results.db", "-o", tmp_path / "page.html")
    assert "wrong matmul tiled 1" in Page(tmp_path / "page.html").text


def test_the_page_never_replaces_its_results(results):
    before = results.read_bytes()
    assert "would be lost" in invoke("report", results, "-o", results, status=1).stderr
    assert results.read_bytes() == before


def test_the_parameter_that_sets_the_time_is_the_one_that_mattered(tmp_path, configs):
    some = configs[:: len(configs) // 60]
    for problem, scale in ((SMALL, 1), (LARGE, 500)):
        times = {config: scale * config.m0 for config in some}
        store_race(tmp_path / "results.db", DESKTOP_GPU.identity, MATMUL, problem, times)
    shares = trials.importance([record.trial for record in read_records([tmp_path / "results.db"])])
    assert shares["matmul tiled"]["m0"] > 0.9


def test_progress_ends_at_the_best_times_and_leaves_out_the_pause_between_runs(results):
    records = read_records([results])
    runs = list(dict.fromkeys(record.run for record in records))
    records = [r._replace(unix_ms=1000 * i + 10**9 * runs.index(r.run)) for i, r in enumerate(records)]
    steps = trials.progress(records, {name_of(record.trial): 1 for record in records})
    assert list(steps.iloc[-1]) == pytest.approx([len(records) - len(runs), 1040 / 1010, 2])
