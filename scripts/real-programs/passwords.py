"""hashcat finds a known password. Each of its runs also starts with a test of its kernel."""

import hashlib
import re
import subprocess
from functools import partial

import timing

MODES = {"md5": "0", "sha256": "1400"}
OPTIONS = ["-D", "1,2", "-O", "--force", "--potfile-disable", "--restore-disable", "--logfile-disable"]
OPTIONS += ["--backend-ignore-cuda", "--backend-ignore-hip"]
PREFIXES = {"": 1.0, "k": 1e3, "M": 1e6, "G": 1e9}
TIMED_HASHES = 1e6


def hashcat(*arguments: str) -> str:
    text = subprocess.check_output(["hashcat", *OPTIONS, *arguments], stdin=subprocess.DEVNULL, text=True)
    assert "self-test failed" not in text, text
    return text


for name in filter(timing.is_chosen, MODES):
    digest = hashlib.new(name, b"ferr").hexdigest()
    found, first = timing.clock(partial(hashcat, "-m", MODES[name], "-a", "3", digest, "?l?l?l?l"))
    assert f"{digest}:ferr" in found, found
    if timing.IS_TIMED:
        ((speed, prefix),) = re.findall(r"Speed\.#1\.*: +([\d.]+) (\w?)H/s", hashcat("-m", MODES[name], "--benchmark"))
        timing.report(name, first, 1000 * TIMED_HASHES / (float(speed) * PREFIXES[prefix]))

print("all correct")
