"""ffmpeg's OpenCL filters, each checked against a plain filter that does the same."""

import re
import statistics
import subprocess
import sys

import numpy as np
import timing
from numpy.typing import NDArray

WIDTH, HEIGHT, FRAMES = (1280, 720, 10) if timing.IS_TIMED else (320, 240, 3)
SHARPEN = "0 -1 0 -1 5 -1 0 -1 0"

# The two kinds of filter treat a picture's edges differently.
BORDER = 12

# The format, the OpenCL filter, the plain one, and how far apart their samples may be on average, of 255.
# A second input is another picture.
FILTERS = [
    ("gray", "avgblur_opencl=3", "avgblur=3", 0.6),
    ("gray", "boxblur_opencl=2:1", "boxblur=2:1", 0.6),
    ("gray", f"convolution_opencl={SHARPEN}", f"convolution={SHARPEN}", 0.01),
    ("gray", "dilation_opencl", "dilation", 0),
    ("gray", "erosion_opencl", "erosion", 0),
    ("gray", "prewitt_opencl", "prewitt", 0.6),
    ("gray", "roberts_opencl", "roberts", 0.6),
    ("gray", "sobel_opencl", "sobel", 0.6),
    ("yuv420p", "nlmeans_opencl=s=5:p=3:r=5", "nlmeans=s=5:p=3:r=5", 0.6),
    ("yuv420p", "unsharp_opencl", "unsharp", 0.6),
    ("yuv420p", "transpose_opencl=clock,transpose_opencl=clock", "hflip,vflip", 0),
    # The plain filter divides the distance between colours by the root of 3.
    ("rgba", "colorkey_opencl=red:0.5196", "colorkey=red:0.3", 0.01),
    ("yuv420p", "[second]overlay_opencl=40:30", "[second]overlay=40:30", 0),
    ("yuv444p", "[second]xfade_opencl=wipeleft:duration=0.4", "[second]xfade=wipeleft:duration=0.4", 0.6),
]


def render(pixels: str, before: str, chain: str, after: str) -> tuple[NDArray[np.uint8], list[float]]:
    """The first plane of each frame, or all of a packed format, and the milliseconds that each took."""
    source = f"size={WIDTH}x{HEIGHT},format={pixels}"
    graph = f"testsrc2={source},bench=start{before}[first];[first]{chain}{after},format={pixels},bench=stop"
    if "[second]" in chain:
        graph = f"testsrc={source},bench=start{before}[second];{graph}"
    command = ["ffmpeg", "-hide_banner", "-init_hw_device", "opencl", "-filter_complex", graph]
    command += ["-frames:v", str(FRAMES), "-f", "rawvideo", "-"]
    ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    log = ended.stderr.decode(errors="replace")
    assert ended.returncode == 0 and "ferricl:" not in log, log
    raw, times = ended.stdout, [1000 * float(seconds) for seconds in re.findall(r"\] t:([\d.]+)", log)]
    row = WIDTH * (4 if pixels == "rgba" else 1)
    planes = np.frombuffer(raw, np.uint8).reshape(FRAMES, -1)[:, : row * HEIGHT].reshape(FRAMES, HEIGHT, row)
    return planes[:, BORDER:-BORDER, BORDER:-BORDER], times


def main() -> None:
    wrong = 0
    for pixels, accelerated, plain, tolerance in FILTERS:
        (name,) = re.findall(r"(\w+)_opencl", accelerated)[:1]
        if not timing.is_chosen(name):
            continue
        (ours, times), (theirs, _) = (
            render(pixels, ",hwupload", accelerated, ",hwdownload"),
            render(pixels, "", plain, ""),
        )
        if timing.IS_TIMED:
            timing.report(name, times[0], statistics.median(times[FRAMES // 2 :]))
        difference = np.abs(ours.astype(int) - theirs).mean()
        wrong += difference > tolerance
        print(f"{accelerated}: differs by {difference:.3g}, and may by {tolerance}", flush=True)
    if wrong:
        sys.exit(f"{wrong} filters are wrong")
    print("all correct")


main()
