"""Times programs that were built elsewhere, such as SYCL benchmarks, for `bench/programs --commands FILE`.

Each line of the file is a command, which runs in the file's directory. It must check its own results and print `PASS`,
and print its times on lines such as `kernel time: 2.5 ms`. It runs twice. The first time is the whole first run's, and
the warm time is the geometric mean of those that the second run prints.
"""

import os
import re
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import timing

MILLISECONDS = {"s": 1000, "ms": 1, "us": 0.001}
PRINTED_TIME = re.compile(r"time\b.*\s(\d[\d.]*(?:e[+-]?\d+)?) ?\(?(s|ms|us)\)?\s*$", re.IGNORECASE | re.MULTILINE)

# DPC++ must show every implementation's device, and spare the second run its builds on all of them.
os.environ |= {"SYCL_DEVICE_ALLOWLIST": "BackendName:opencl", "SYCL_CACHE_PERSISTENT": "1"}


def run(command: list[str], directory: Path) -> float:
    """Gives the geometric mean of the times that it prints, in milliseconds."""
    output = subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, text=True, check=True).stdout
    if "PASS" not in output or "FAIL" in output:
        sys.exit(f"{command[0]} did not pass its check:\n{output}")
    times = [float(number) * MILLISECONDS[unit.lower()] for number, unit in PRINTED_TIME.findall(output)]
    if not times:
        sys.exit(f"{command[0]} printed no time:\n{output}")
    return geometric_mean(times)


def main() -> None:
    listing = Path(sys.argv[1])
    for line in listing.read_text(encoding="utf-8-sig").splitlines():
        if command := shlex.split(line, comments=True):
            once = partial(run, command, listing.parent)
            _, first = timing.clock(once)
            timing.report(Path(command[0]).name, first, once())
    print("all correct")


main()
