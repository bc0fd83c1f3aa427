"""What a device can do, as plain data: planning needs no OpenCL context."""

from dataclasses import dataclass
from functools import cache

import pyopencl as cl

from tuner.device.identity import Identity


@dataclass(frozen=True)
class Device:
    identity: Identity
    is_cpu: bool
    max_group_items: int
    max_group_shape: tuple[int, ...]
    local_bytes: int
    has_fast_local_memory: bool  # false where it is ordinary memory, as on CPUs and Mali
    max_buffer_bytes: int
    global_bytes: int
    cache_bytes: int
    shares_host_memory: bool
    max_image_shape: tuple[int, int]  # width and height in pixels; zeros without images
    vector_floats: int
    extensions: frozenset[str]

    @property
    def compute_units(self) -> int:
        return self.identity.compute_units

    @property
    def nvidia_sm(self) -> int:
        """NVIDIA's compute capability, as in 90; zero for other vendors."""
        architecture = self.identity.architecture
        return int(architecture[3:]) if architecture.startswith("sm_") else 0


@cache
def describe(device: cl.Device) -> Device:
    extensions = frozenset(device.extensions.split())
    architecture = ""
    if "cl_nv_device_attribute_query" in extensions:
        architecture = f"sm_{device.compute_capability_major_nv}{device.compute_capability_minor_nv}"
    images = (device.image2d_max_width, device.image2d_max_height) if device.image_support else (0, 0)
    return Device(
        identity=Identity(
            platform=device.platform.name.strip(),
            vendor=device.vendor.strip(),
            name=device.name.strip(),
            version=device.version.strip(),
            driver=device.driver_version.strip(),
            compute_units=device.max_compute_units,
            architecture=architecture,
        ),
        # Oclgrind claims every type; it counts as a GPU, whose code paths it is there to check.
        is_cpu=bool(device.type & cl.device_type.CPU) and not device.type & cl.device_type.GPU,
        max_group_items=device.max_work_group_size,
        max_group_shape=tuple(device.max_work_item_sizes),
        local_bytes=device.local_mem_size,
        has_fast_local_memory=device.local_mem_type == cl.device_local_mem_type.LOCAL,
        max_buffer_bytes=device.max_mem_alloc_size,
        global_bytes=device.global_mem_size,
        cache_bytes=device.global_mem_cache_size,
        shares_host_memory=bool(device.host_unified_memory),
        max_image_shape=images,
        vector_floats=device.native_vector_width_float,
        extensions=extensions,
    )
