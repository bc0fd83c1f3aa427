"""Where a user's files live, and how they are replaced safely."""

import os
from pathlib import Path
lazy import tempfile

import platformdirs

StrPath = str | os.PathLike[str]


def data_folder() -> Path:
    """Holds the user's results and tables."""
    home = os.environ.get("TUNER_HOME")
    return Path(home).expanduser() if home else platformdirs.user_data_path("opencl-tuner")


def cache_folder() -> Path:
    """Holds what can be made again."""
    if os.environ.get("TUNER_HOME"):
        return data_folder() / "cache"
    return platformdirs.user_cache_path("opencl-tuner")


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, whenever this process dies."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(16).hex()}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def names_folder(path: StrPath) -> bool:
    return Path(path).is_dir() or os.fspath(path).endswith(("/", os.sep))


def check_writable(path: Path) -> None:
    """Raises now if the file could not be replaced once the work is done."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder, but must be a file")
    try:
        path.resolve().parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        cause = "part of its path is a file" if isinstance(error, FileExistsError) else error.strerror
        raise ValueError(f"{path} cannot be written: {cause}") from None
