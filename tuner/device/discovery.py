"""Find the machine's OpenCL devices and pick one."""

import logging
import os
import threading
from contextlib import suppress
from functools import cache
from importlib import metadata

import pyopencl as cl

from tuner.device.capabilities import describe

_log = logging.getLogger("tuner")
_opening = threading.Lock()

_HOW_TO_GET_A_DEVICE = """\
no OpenCL device was found. To get one:
  - with a GPU, install its vendor's OpenCL driver. A container that has NVIDIA's library may only lack
    /etc/OpenCL/vendors/nvidia.icd, a file holding the line libnvidia-opencl.so.1
  - on an x86-64 CPU, install this package's `cpu` extra: pip install '.[cpu]'
  - on any CPU, install PoCL: apt-get install pocl-opencl-icd"""


class NoDeviceError(RuntimeError):
    pass


def intel_cpu_runtime() -> str | None:
    """The library that the `cpu` extra installs, which does not register itself with the loader."""
    try:
        files = metadata.files("intel-opencl-rt") or []
    except metadata.PackageNotFoundError:
        return None
    names = ("libintelocl.so", "intelocl64.dll")
    return next((os.path.normpath(str(file.locate())) for file in files if file.name in names), None)


def _register_cpu_runtime() -> None:
    library = None if "OCL_ICD_VENDORS" in os.environ else intel_cpu_runtime()
    listed = [name for name in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if name]
    if library and library not in listed:
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join([*listed, library])


@cache
def find_devices() -> tuple[cl.Device, ...]:
    """Every device once, the preferred one first. The order is the same in every process."""
    _register_cpu_runtime()
    found: dict[cl.Device, None] = {}
    with suppress(cl.Error):  # loaders and platforms raise when they have nothing to list
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                found.update(dict.fromkeys(platform.get_devices()))
    return tuple(sorted(found, key=_preference))


def _preference(handle: cl.Device) -> tuple[bool, bool, bool, int, str]:
    device = describe(handle)
    is_pocl = device.identity.platform == "Portable Computing Language"
    return device.is_cpu, device.shares_host_memory, is_pocl, -device.compute_units, device.identity.name


def select_device(name: str | None = None) -> cl.Device:
    """Picks by `name`, else by TUNER_DEVICE, else the preferred device.

    A name is part of the device's or its platform's name, or a place in the list such as "#1".
    """
    devices = find_devices()
    if not devices:
        raise NoDeviceError(_HOW_TO_GET_A_DEVICE)
    wanted = (name or os.environ.get("TUNER_DEVICE", "")).strip()
    identities = {f"#{place}": describe(device).identity for place, device in enumerate(devices)}
    for device, (place, identity) in zip(devices, identities.items(), strict=True):
        names = f"{identity.name}\n{identity.platform}\n{identity.version}"
        if wanted == place or wanted.casefold() in names.casefold():
            return device
    listing = "".join(f"\n  {place} {identity}" for place, identity in identities.items())
    raise NoDeviceError(f"no OpenCL device is named {wanted!r}. This machine has:{listing}")


def default_queue() -> cl.CommandQueue:
    """The queue that operators use unless their arrays or `queue=` name another."""
    with _opening:
        return _open_default()[1]


@cache
def _open_default() -> tuple[cl.Context, cl.CommandQueue]:
    device = select_device()
    _log.info("using %s", describe(device).identity)
    context = cl.Context([device])  # kept, since a queue does not keep its context alive on Intel's runtime
    return context, cl.CommandQueue(context)
