import pyopencl as cl
import pytest

from tuner.device import BuildError, Program, build, programs

PROGRAM = Program("kernel void fill(global int *x) { *x = VALUE; }", ("-DVALUE=7",))


@pytest.fixture
def cold_build(queue, tmp_path, monkeypatch):
    """Builds as a new process would, and tells whether it had to compile."""
    compiled, real = [], programs._compile
    monkeypatch.setattr(programs, "_compile", lambda *arguments: compiled.append(1) or real(*arguments))

    def run(program=PROGRAM, folder=tmp_path):
        compiled.clear()
        assert (
            cl.Kernel(build.__wrapped__(queue.context, queue.device, program, folder), "fill").num_args == 1
        )
        return bool(compiled)

    return run


def test_a_binary_serves_only_its_own_source_and_options(cold_build):
    assert cold_build()
    assert not cold_build()
    assert cold_build(PROGRAM._replace(options=("-DVALUE=8",)))
    assert cold_build(PROGRAM._replace(source=PROGRAM.source.replace("=", "+=")))


def test_a_truncated_binary_is_rebuilt(cold_build, tmp_path):
    cold_build()
    (binary,) = tmp_path.iterdir()
    binary.write_bytes(binary.read_bytes()[:-9])
    assert cold_build()
    assert not cold_build()


def test_an_unusable_cache_folder_only_costs_a_build(cold_build, tmp_path):
    (tmp_path / "file").touch()
    assert cold_build(folder=tmp_path / "file" / "cache")


def test_a_build_error_holds_the_compilers_log(cold_build):
    with pytest.raises(BuildError, match="VALUE"):
        cold_build(PROGRAM._replace(options=()))
