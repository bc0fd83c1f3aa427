"""Build OpenCL programs, through a cache in memory and one on disk."""

import hashlib
import re
import threading
import warnings
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import pyopencl as cl

from tuner.device.capabilities import describe
from tuner.device.files import cache_folder, write_atomically

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_building = threading.Lock()


class BuildError(RuntimeError):
    """The driver's compiler refused a program. The message holds its log."""


class Program(NamedTuple):
    """All that one build depends on, apart from the device."""

    source: str
    options: tuple[str, ...] = ()
    # Patterns and replacements for a driver whose binaries are text, to reach what its compiler cannot.
    binary_edits: tuple[tuple[str, str], ...] = ()


@lru_cache(maxsize=512)
def build(context: cl.Context, device: cl.Device, program: Program, folder: Path | None = None) -> cl.Program:
    """Loads the program's binary from `folder` (the user's cache by default), or compiles and saves it."""
    identity = describe(device).identity
    name = hashlib.sha256(repr((identity, program)).encode()).hexdigest()[:32]
    path = (folder or cache_folder() / "programs") / f"{name}.bin"
    with _building, warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        with suppress(OSError, cl.Error):
            if binary := _read_intact(path):
                return _load(context, device, binary)
        try:
            built = _compile(context, device, program)
            binary = built.binaries[built.devices.index(device)]
            for pattern, replacement in program.binary_edits:
                binary = re.sub(pattern.encode(), replacement.encode(), binary)
            if program.binary_edits:
                built = _load(context, device, binary)
        except cl.Error as error:
            raise BuildError(str(error)) from None
        with suppress(OSError):  # a read-only home only costs the next process a build
            write_atomically(path, hashlib.sha256(binary).digest() + binary)
        return built


def _read_intact(path: Path) -> bytes | None:
    """Drivers crash on damaged binaries, so each file starts with its checksum."""
    stored = path.read_bytes()
    checksum, binary = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return binary if hashlib.sha256(binary).digest() == checksum else None


def _compile(context: cl.Context, device: cl.Device, program: Program) -> cl.Program:
    # Wrapping the raw program bypasses pyopencl's own disk cache, which would store everything twice.
    compiled = cl.Program(cl._cl._Program(context, program.source))
    quiet = ["-w"] if describe(device).is_cpu else []  # PoCL counts its warnings aloud, on stderr
    compiled.build([*program.options, *quiet], devices=[device])
    return compiled


def _load(context: cl.Context, device: cl.Device, binary: bytes) -> cl.Program:
    loaded = cl.Program(context, [device], [binary])
    loaded.build()
    return loaded
