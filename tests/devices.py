"""Descriptions of devices that need not be present."""

from dataclasses import replace

from tuner.device import Device, Identity

DESKTOP_GPU = Device(
    Identity("Test", "Test", "Desktop GPU", "OpenCL 3.0", "1", 128),
    is_cpu=False,
    max_group_items=1024,
    max_group_shape=(1024, 1024, 64),
    local_bytes=48 << 10,
    has_fast_local_memory=True,
    max_buffer_bytes=16 << 30,
    global_bytes=64 << 30,
    cache_bytes=4 << 20,
    shares_host_memory=False,
    max_image_shape=(32768, 32768),
    vector_floats=1,
    extensions=frozenset(),
)
PHONE_GPU = replace(
    DESKTOP_GPU,
    identity=Identity("Test", "Test", "Phone GPU", "OpenCL 2.0", "1", 4),
    max_group_items=64,
    max_group_shape=(64, 64, 64),
    local_bytes=16 << 10,
    has_fast_local_memory=False,
    max_buffer_bytes=1 << 30,
    global_bytes=4 << 30,
    shares_host_memory=True,
    max_image_shape=(16384, 16384),
    vector_floats=4,
)
WIDE_CPU = replace(
    PHONE_GPU,
    identity=Identity("Test", "Test", "Wide CPU", "OpenCL 3.0", "1", 8),
    is_cpu=True,
    max_group_items=4096,
    max_group_shape=(4096, 4096, 4096),
    local_bytes=256 << 10,
    vector_floats=16,
)
