"""Develops a raw picture in darktable with OpenCL and without, and compares the two exports.

Its first time is that of a whole export, with every program built. Its warm time is the next export's pixel pipeline.
"""

import re
import struct
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import numpy.typing as npt
import timing

WIDTH, HEIGHT = 900, 600

# Each is a module, the version of its parameters, and the parameters. darktable adds those that any raw file needs.
EDITS = [
    ("nlmeans", 2, struct.pack("<4f", 2, 50, 0.5, 1)),
    ("sharpen", 1, struct.pack("<3f", 2, 0.5, 0.5)),
    ("bilat", 3, struct.pack("<i4f", 1, 0.5, 0.5, 0.25, 0.5)),
    ("velvia", 2, struct.pack("<2f", 25, 1)),
    ("bloom", 1, struct.pack("<3f", 5, 90, 25)),
]


def mosaic() -> bytes:
    """Gradients, rings and noise, as a Bayer sensor sees them."""
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    rings = 0.5 + 0.5 * np.sin(((x - WIDTH / 2) ** 2 + (y - HEIGHT / 2) ** 2) / 900)
    light = np.choose(x % 2 + y % 2, [x / WIDTH, 0.3 + 0.4 * rings, y / HEIGHT])
    noise = np.random.default_rng(1).random(light.shape)
    return bytes((2000 + 30000 * light + 1000 * noise).astype("<u2").tobytes())


def dng(pixels: bytes) -> bytes:
    """The least that a DNG file can be: a header, one strip, and its tags."""
    byte, text, short, long, fraction = 1, 2, 3, 4, 10
    codes = {byte: "B", text: "B", short: "H", long: "I", fraction: "i"}
    identity = [part for cell in (1, 0, 0, 0, 1, 0, 0, 0, 1) for part in (cell, 1)]
    tags = [
        (254, long, [0]),  # NewSubfileType
        (256, long, [WIDTH]),
        (257, long, [HEIGHT]),
        (258, short, [16]),  # BitsPerSample
        (259, short, [1]),  # Compression
        (262, short, [32803]),  # PhotometricInterpretation
        (271, text, list(b"ferricl\0")),  # Make
        (272, text, list(b"test\0")),  # Model
        (273, long, [8]),  # StripOffsets
        (277, short, [1]),  # SamplesPerPixel
        (278, long, [HEIGHT]),  # RowsPerStrip
        (279, long, [len(pixels)]),  # StripByteCounts
        (33421, short, [2, 2]),  # CFARepeatPatternDim
        (33422, byte, [0, 1, 1, 2]),  # CFAPattern
        (50706, byte, [1, 4, 0, 0]),  # DNGVersion
        (50721, fraction, identity),  # ColorMatrix1
        (50728, fraction, [1] * 6),  # AsShotNeutral
        (50778, short, [21]),  # CalibrationIlluminant1
    ]
    body, directory = pixels, struct.pack("<H", len(tags))
    for tag, kind, values in tags:
        data = struct.pack(f"<{len(values)}{codes[kind]}", *values)
        if len(data) > 4:
            data, body = struct.pack("<I", 8 + len(body)), body + data + bytes(len(data) % 2)
        directory += struct.pack("<HHI4s", tag, kind, len(values) // (2 if kind == fraction else 1), data)
    return b"II*\0" + struct.pack("<I", 8 + len(body)) + body + directory + bytes(4)


def sidecar() -> str:
    steps = "".join(
        f'<rdf:li darktable:num="{number}" darktable:operation="{module}" darktable:enabled="1"'
        f' darktable:modversion="{version}" darktable:params="{parameters.hex()}"'
        ' darktable:multi_name="" darktable:multi_priority="0"/>'
        for number, (module, version, parameters) in enumerate(EDITS)
    )
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:darktable="http://darktable.sf.net/" darktable:xmp_version="4"
 darktable:auto_presets_applied="0" darktable:history_end="{len(EDITS)}" darktable:iop_order_version="2">
<darktable:history><rdf:Seq>{steps}</rdf:Seq></darktable:history>
</rdf:Description></rdf:RDF></x:xmpmeta>"""


def export(directory: Path, name: str, *settings: str) -> tuple[npt.NDArray[np.float32], str]:
    """Returns the exported pixels and darktable's log."""
    command = ["darktable-cli", "in.dng", "in.xmp", f"{name}.pfm", "--core", "-d", "opencl", "-d", "perf"]
    command += ["--configdir", "config", "--cachedir", "cache"]
    command += [word for setting in settings for word in ("--conf", setting)]
    log = subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, text=True, check=True).stdout
    print(log)
    *_, pixels = (directory / f"{name}.pfm").read_bytes().split(b"\n", 3)
    return np.frombuffer(pixels, "<f4"), log


with tempfile.TemporaryDirectory() as scratch:
    directory = Path(scratch)
    (directory / "in.dng").write_bytes(dng(mosaic()))
    (directory / "in.xmp").write_text(sidecar())

    # darktable disables a CPU device that it has not met before, and records that in its settings' eighth field.
    expected, log = export(directory, "plain", "opencl=TRUE")
    assert "on GPU" not in log, "the first export used OpenCL"
    (device,) = re.findall(r"CANONICAL NAME: +(\w+)", log)
    enabled = f"cldevice_v4_{device}=0 0 0 16 16 128 0 0 1.0 0.0"
    with_opencl = partial(export, directory, "opencl", "opencl=TRUE", "opencl_checksum=OFF", enabled)
    (actual, log), first = timing.clock(with_opencl)
    if timing.IS_TIMED:
        actual, log = with_opencl()
        (seconds,) = re.findall(r"pixel pipeline processing took ([\d.]+) secs", log)
        timing.report("export", first, 1000 * float(seconds))

places = re.findall(r"processed `.*' on (\w+)", log)
assert len(places) > len(EDITS) and set(places) == {"GPU"}, f"the modules ran on {places}"
difference = np.abs(actual - expected)
print(f"{len(places)} modules, mean difference {difference.mean():.2g}, greatest {difference.max():.2g}")

# The two exports are not identical, and differ most at the picture's edges.
assert expected.std() > 0.1, "the picture is blank"
assert difference.mean() < 0.002 and np.quantile(difference, 0.999) < 0.05
print("all correct")
