"""tuner devices"""

from dataclasses import asdict

from tuner.cli.options import AsJson
lazy from tuner.cli.output import print_json, print_table, say
lazy from tuner.device import describe, find_devices, select_device


def devices(as_json: AsJson = False) -> None:
    """List the OpenCL devices, and mark the one that is used."""
    chosen = select_device()
    found = [(describe(handle), handle == chosen) for handle in find_devices()]
    if as_json:
        print_json(
            {
                **asdict(device.identity),
                "key": device.identity.key,
                "in_use": in_use,
                **{name: value for name, value in vars(device).items() if name != "identity"},
                "extensions": sorted(device.extensions),
            }
            for device, in_use in found
        )
        return
    print_table(
        ["", "device", "platform", "driver", ">units", ">memory", ">local", ">group", "images"],
        (
            [
                f"#{place}{'*' * in_use}",
                device.identity.name,
                device.identity.platform,
                device.identity.driver,
                device.compute_units,
                f"{device.global_bytes / 2**30:.1f} GiB",
                f"{device.local_bytes >> 10} KiB",
                device.max_group_items,
                "x".join(map(str, device.max_image_shape)) if all(device.max_image_shape) else "none",
            ]
            for place, (device, in_use) in enumerate(found)
        ),
    )
    say("* is in use. --device or TUNER_DEVICE picks another, by its place or part of its name.")
