import pytest

from tuner.device import Identity
from tuner.tables import are_siblings


def device(name, version="OpenCL 3.0", units=8):
    return Identity("Platform", "Vendor", name, version, "1.0", units)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("gfx90c", "gfx90c:xnack-"),
        ("gfx90a:sramecc+:xnack-", "gfx90a:sramecc-:xnack+"),
        ("Mali-LODX r0p0", "Mali-G610 r0p0"),
        ("Mali-G610 r0p0", "Mali-G610 r1p2"),
        (
            "Radeon RX 580 (POLARIS10, DRM 3.27.0, 4.19.0, LLVM 7.0.1)",
            "Radeon RX 580 (polaris10, LLVM 15, DRM 3.49)",
        ),
        (
            "AMD Radeon Graphics (RENOIR, DRM 3.40, LLVM 12)",
            "AMD Radeon Graphics (radeonsi, renoir, ACO, DRM 3.61)",
        ),
    ],
)
def test_one_device_under_two_spellings(one, other):
    assert device(one).key == device(other).key


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (device("gfx90c"), device("gfx90a")),
        (
            device("QUALCOMM Adreno(TM)", "OpenCL 2.0 Adreno(TM) 640"),
            device("QUALCOMM Adreno(TM)", "OpenCL 3.0 Adreno(TM) 740"),
        ),
        (
            device("AMD Radeon Graphics (renoir, LLVM 15, DRM 3.49)"),
            device("AMD Radeon Graphics (vangogh, LLVM 15, DRM 3.49)"),
        ),
    ],
)
def test_two_generations_are_two_devices(one, other):
    assert one.key != other.key and not are_siblings(one, other)


def test_one_name_with_other_compute_units_is_a_sibling():
    small, large = device("Tahiti", units=8), device("Tahiti", units=32)
    assert small.key != large.key and are_siblings(small, large)


def test_a_build_that_shows_only_in_the_devices_version_is_noticed():
    old, new = (device("Mali-G610 r0p0", f"OpenCL 2.1 v1.{build}-01eac0") for build in ("g6p0", "g13p0"))
    assert old.key == new.key and old.build != new.build


def test_a_key_is_a_plain_file_name():
    assert device("../Intel(R) Arc(TM) A770: 16/GB").key == "intel-r-arc-tm-a770-16-gb-8cu"
