"""The Oclgrind run proves something only if Oclgrind would have spoken."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest


@pytest.mark.oclgrind
@pytest.mark.parametrize(
    ("statement", "report"),
    [("x[4 + get_global_id(0)] = 1", "Invalid write"), ("x[0] = get_global_id(0)", "race")],
)
def test_a_planted_fault_is_reported(queue, capfd, statement, report):
    if "Oclgrind" not in queue.device.name:
        pytest.skip("only Oclgrind survives these faults")
    program = cl.Program(queue.context, f"kernel void faulty(global int *x) {{ {statement}; }}").build()
    program.faulty(queue, (4,), (4,), cla.empty(queue, 4, np.int32).data).wait()
    said = capfd.readouterr().err
    assert report in said
    assert "Kernel:" in said
