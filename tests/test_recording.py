import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tuner
from tuner.workloads import read_workload

X, W = np.ones((3, 8), np.float32), np.ones((5, 8), np.float32)
PRODUCT = "m=3,n=5,k=8,dtype=f32,adj_rhs=1"


def recorded(path):
    return {task.spelling: task.count for task in read_workload(path).tasks}


def test_calls_are_counted_by_key_across_threads_and_only_inside_the_block(tmp_path):
    product = tuner.MatMul(X, W, adj_rhs=True)
    product(X, W)
    with tuner.record(tmp_path / "outer.csv"):
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda _: product(X, W), range(20)))
        with tuner.record(tmp_path / "inner.csv"):
            tuner.matmul(X, W, adj_rhs=True, activation="relu")
            tuner.add(X, X)
    product(X, W)
    assert recorded(tmp_path / "inner.csv") == {PRODUCT: 1, "operator=add,columns=24,dtype=f32": 1}
    assert recorded(tmp_path / "outer.csv") == {PRODUCT: 21, "operator=add,columns=24,dtype=f32": 1}


def test_a_program_that_fails_keeps_its_recording(tmp_path):
    with pytest.raises(KeyError), tuner.record(tmp_path / "calls.csv"):
        tuner.matmul(X, W, adj_rhs=True)
        raise KeyError
    assert recorded(tmp_path / "calls.csv") == {PRODUCT: 1}


def test_an_unwritable_path_fails_before_the_work(tmp_path):
    with pytest.raises(ValueError, match="cannot record to"), tuner.record(tmp_path):
        pytest.fail("the block ran")


def test_the_variable_records_every_process_of_an_unchanged_program(tmp_path):
    program = "import numpy, tuner; x = numpy.ones((8, 8), 'f'); tuner.matmul(x[:3], x[:5], adj_rhs=True)"
    for _ in range(2):
        environment = {**os.environ, "TUNER_RECORD": "calls.csv"}
        subprocess.run([sys.executable, "-c", program], env=environment, cwd=tmp_path, check=True)
    assert recorded(tmp_path / "calls.csv") == {PRODUCT: 2}


WORKERS = """
import multiprocessing, sys, numpy, tuner
from concurrent.futures import ProcessPoolExecutor

def work(calls):
    x = numpy.ones((8, 8), "f")
    for _ in range(calls):
        tuner.matmul(x[:3], x[:5], adj_rhs=True)

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    with context.Pool(1) if sys.argv[2] == "killed" else ProcessPoolExecutor(1, context) as workers:
        list(workers.map(work, [10]))
"""


@pytest.mark.parametrize(("end", "counts"), [("killed", range(6, 11)), ("orderly", [10])])
def test_the_variable_records_a_pools_workers(tmp_path, end, counts):
    (tmp_path / "program.py").write_text(WORKERS)
    start = multiprocessing.get_all_start_methods()[0]
    environment = {**os.environ, "TUNER_RECORD": "calls.csv"}
    subprocess.run([sys.executable, "program.py", start, end], env=environment, cwd=tmp_path, check=True)
    assert recorded(tmp_path / "calls.csv")[PRODUCT] in counts


def test_empty_calls_are_skipped_and_the_others_kept(tmp_path):
    with tuner.record(tmp_path / "calls.csv"):
        tuner.matmul(X, W, adj_rhs=True)
        tuner.matmul(X[:0], W, adj_rhs=True)
        tuner.add(X[:0], X[0])
        tuner.matrix_add(X[:0], X[:0])
        tuner.embedding_lookup(W, np.zeros(0, np.int32))
    tasks, skipped = read_workload(tmp_path / "calls.csv")
    assert [task.spelling for task in tasks] == [PRODUCT]
    assert [each.reason for each in skipped] == ["it has an empty tensor"] * 4
