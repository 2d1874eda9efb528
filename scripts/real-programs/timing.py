"""Times operations for `bench`, when a program is run with `--time [FILTER...]`. `--only FILTER...` just chooses some."""

import math
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")

IS_TIMED = "--time" in sys.argv
FILTERS = next((sys.argv[sys.argv.index(flag) + 1 :] for flag in ("--time", "--only") if flag in sys.argv), [])
WARM_SECONDS = 0.3
LEAST_REPEATS = 4


def is_chosen(name: str) -> bool:
    return not FILTERS or any(word in name for word in FILTERS)


def clock(operation: Callable[[], Result]) -> tuple[Result, float]:
    """Its result, and the milliseconds that it took."""
    start = time.perf_counter()
    result = operation()
    return result, 1000 * (time.perf_counter() - start)


def report(name: str, first: float, warm: float) -> None:
    print(f"time\t{name}\t{first:.4f}\t{warm:.4f}", flush=True)


def measure(name: str, operation: Callable[[], Result]) -> list[Result]:
    """Gives the results to check: the first call's, and if timed the last one's, which may come from other code.

    The warm time is the median of the later half of the repeats. `operation` must wait for the device.
    """
    result, first = clock(operation)
    if not IS_TIMED:
        return [result]
    times: list[float] = []
    least = math.inf
    # A repeat that builds another kernel must not use up the time.
    while len(times) < LEAST_REPEATS or len(times) * least < 1000 * WARM_SECONDS:
        last, taken = clock(operation)
        times.append(taken)
        least = min(least, taken)
    report(name, first, statistics.median(times[len(times) // 2 :]))
    return [result, last]


def compare(name: str, operation: Callable[[], Any], expected: Any, tolerance: float) -> None:
    """Measures an operation that gives an array, and checks that."""
    for result in measure(name, operation) if is_chosen(name) else []:
        np.testing.assert_allclose(np.squeeze(result), expected, rtol=0, atol=tolerance, err_msg=name)
