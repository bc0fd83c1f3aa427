import os
import shutil
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import tuner
from tuner.device import describe
from tuner.runtime.workspace import lane_of

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="refuse to run unless the device is a GPU")
    parser.addoption("--draws", type=int, default=2, help="kernel configurations to draw in each test")


def pytest_configure(config):
    config.addinivalue_line("markers", "kernels: checks kernels' values, so it is run on every runtime")
    config.addinivalue_line("markers", "oclgrind: small enough for Oclgrind's bounds and race checks")
    config.addinivalue_line("markers", "cpu_only: provokes crashes or hangs, so it is never run on a GPU")
    # No test reads or writes the user's own results, tables or caches.
    home = os.environ["TUNER_HOME"] = tempfile.mkdtemp(prefix="tuner-tests-")
    os.environ.pop("TUNER_TABLES", None)
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))


def pytest_sessionstart(session):
    device = describe(tuner.queue().device)
    if session.config.getoption("gpu") and device.is_cpu:
        pytest.exit(f"--gpu was given, but the device is {device.identity}", returncode=1)


def pytest_generate_tests(metafunc):
    if "draw" in metafunc.fixturenames:
        metafunc.parametrize("draw", range(metafunc.config.getoption("draws")))


def pytest_report_header():
    return f"device: {describe(tuner.queue().device).identity}"


def pytest_runtest_setup(item):
    if item.get_closest_marker("cpu_only") and not describe(tuner.queue().device).is_cpu:
        pytest.skip("provokes faults, which is safe only on a CPU device")


@pytest.fixture(autouse=True)
def oclgrind_is_silent(request):
    """Oclgrind reports bad accesses and races on stderr, and carries on."""
    if "Oclgrind" not in tuner.queue().device.name:
        yield
        return
    # A buffer from the pool has room to spare, which would hide an access past the array's end.
    lane_of(tuner.queue()).pool.limit = 0
    capture = request.getfixturevalue("capfd")
    yield
    tuner.queue().finish()
    reports = capture.readouterr().err
    assert "Kernel:" not in reports, reports[:2000]


@pytest.fixture(scope="session")
def queue():
    return tuner.queue()


@pytest.fixture(scope="session")
def device(queue):
    return describe(queue.device)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A TUNER_HOME of the test's own, for tests that write results or tables there."""
    monkeypatch.setenv("TUNER_HOME", str(tmp_path / "home"))
    tuner.reload_tables()
    yield tmp_path / "home"
    tuner.reload_tables()
