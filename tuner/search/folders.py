"""The temporary folder in which a run's builders leave binaries for its worker."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = "opencl-tuner-builds-"
_LOCK, _CLAIM = "lock", "claimed"


class BuildFolder:
    """A run that is killed cannot remove its folder, so each new one removes those that nobody has locked."""

    def __init__(self) -> None:
        _remove_abandoned()
        self._folder = tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True)
        self.path = Path(self._folder.name)
        self._lock = FileLock(self.path / _LOCK, thread_local=False)
        self._lock.acquire()
        (self.path / _CLAIM).touch()  # until now, an unlocked folder was merely new

    def close(self) -> None:
        self._lock.release()
        self._folder.cleanup()


def _remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # in use, another user's, or just removed
            if not folder.is_symlink() and (folder / _CLAIM).exists():
                with FileLock(folder / _LOCK, timeout=0):
                    pass
                shutil.rmtree(folder)
