"""Reikna's computations, checked against numpy."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import timing
from reikna import algorithms, cluda, fft, linalg

thread = cluda.ocl_api().Thread.create()
random = np.random.default_rng(1)


def check(name: str, make: Callable[..., Any], inputs: list[Any], expected: Any, tolerance: float) -> None:
    arrays = [thread.to_device(array) for array in inputs]
    result = thread.array(expected.shape, inputs[0].dtype)
    compiled = cache(lambda: make(*arrays).compile(thread))

    def run() -> Any:
        compiled()(result, *arrays)
        return result.get()

    timing.compare(name, run, expected, tolerance)


a, b = random.standard_normal((2, 512, 512), dtype=np.float32)
waves = (a + 1j * b).astype(np.complex64)
check("FFT", fft.FFT, [waves], np.fft.fft2(waves.astype(np.complex128)), 5e-3)
check("matrix product", linalg.MatrixMul, [a, b], a.astype(np.float64) @ b, 1e-3)
check("transpose", algorithms.Transpose, [a], a.T, 0)
check("row sums", lambda a: algorithms.Reduce(a, algorithms.predicate_sum(a.dtype), axes=(1,)), [a], a.sum(1), 1e-4)

print("all correct")
