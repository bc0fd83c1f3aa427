"""Two runs on one machine take turns on a device."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zlib import crc32

import pyopencl as cl
from filelock import FileLock

from tuner.device import describe, find_devices

_POLL_S = 0.002


class DeviceLock:
    """The system frees it when its holder dies."""

    def __init__(self, handle: cl.Device) -> None:
        device = describe(handle)
        # NVIDIA's processes may each see another GPU first, and all CPU runtimes share the same cores.
        slot = handle.pci_bus_id_nv if device.identity.architecture else find_devices().index(handle)
        name = "cpu" if device.is_cpu else f"{device.identity.key}-{slot}"
        user = crc32(bytes(Path.home()))  # another user's file could not be opened
        stem = Path(tempfile.gettempdir()) / f"opencl-tuner-{user:x}-{name}"
        self._next, self._holder = FileLock(f"{stem}.next"), FileLock(f"{stem}.lock")

    @contextmanager
    def turn(self) -> Iterator[None]:
        # Whoever waits holds the first lock, so the holder of the second cannot take two turns running.
        with self._next.acquire(poll_interval=_POLL_S):
            self._holder.acquire(poll_interval=_POLL_S)
        try:
            yield
        finally:
            self._holder.release()
