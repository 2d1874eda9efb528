"""The `ferricl` command."""

import os
import signal
import sys


def main() -> None:
    # Python ignores these, and programs that `ferricl run` starts would inherit that.
    for ignored in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "lib", "ferricl"), ["ferricl", *sys.argv[1:]])


if __name__ == "__main__":
    main()
