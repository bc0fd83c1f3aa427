"""Tell which reported names mean the same device."""

import re
from dataclasses import dataclass
from functools import cached_property

# Names that Arm's drivers used before the product had its number.
_MALI_CODE_NAMES = {"Mali-LODX": "Mali-G610", "Mali-TODX": "Mali-G710"}
_NOT_THE_HARDWARE = re.compile(
    r":(xnack|sramecc)[+-]"  # AMD's memory modes
    r"|\s*\([^()]*\b(DRM|LLVM)\b[^()]*\)"  # Mesa's software versions
    r"|\s+r\d+p\d+$"  # Arm's silicon revision
)
# Many generations of AMD's integrated GPUs share one name, which Mesa follows with the chip's.
_RADEON_CHIP = re.compile(r"AMD Radeon Graphics \((?:radeonsi, )?(?!DRM|LLVM)(\w+),")
_ADRENO_NUMBER = re.compile(r"Adreno\s*(?:\(TM\))?\s*(\w*\d\w*)")


@dataclass(frozen=True)
class Identity:
    """What a driver says of a device, unaltered, so that stored copies outlive the rules below."""

    platform: str
    vendor: str
    name: str
    version: str
    driver: str
    compute_units: int
    architecture: str = ""  # such as "sm_90", where the driver tells

    @cached_property
    def model(self) -> str:
        """The name without the parts that change while the hardware does not."""
        name = _NOT_THE_HARDWARE.sub("", self.name).strip()
        if "Adreno" in name and (number := _ADRENO_NUMBER.search(f"{name}; {self.version}")):
            return f"Adreno {number[1]}"
        if chip := _RADEON_CHIP.match(self.name):
            return f"{name} {chip[1].lower()}"
        return _MALI_CODE_NAMES.get(name, name)

    @cached_property
    def key(self) -> str:
        """Equal for identical devices, and usable as a file name."""
        return re.sub(r"[^a-z0-9]+", "-", f"{self.model} {self.compute_units}cu".lower()).strip("-")

    @property
    def build(self) -> str:
        """Changes with the driver. Some report their real build only in the device's version."""
        return f"{self.driver} / {self.version}"

    def __str__(self) -> str:
        return f"{self.name} ({self.platform}, {self.compute_units} compute units)"
