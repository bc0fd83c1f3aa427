"""Find and identify OpenCL devices, and build programs for them."""

from tuner.device.capabilities import Device, describe
from tuner.device.discovery import NoDeviceError, default_queue, find_devices, select_device
from tuner.device.identity import Identity
from tuner.device.programs import BuildError, Program, build

__all__ = [
    "BuildError",
    "Device",
    "Identity",
    "NoDeviceError",
    "Program",
    "build",
    "default_queue",
    "describe",
    "find_devices",
    "select_device",
]
