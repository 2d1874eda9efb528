"""dpnp, whose kernels are SYCL, against NumPy."""

from collections.abc import Callable
from typing import Any

import dpctl
import dpnp
import numpy as np
import timing

# Its package brings Intel's own driver, which must not be the one that is tested.
(device,) = (it for it in dpctl.get_devices() if it.sycl_platform.name == "ferricl" and it.is_cpu)
queue = dpctl.SyclQueue(device)
random = np.random.default_rng(1)


def check(name: str, operation: Callable[..., Any], *arrays: Any, tolerance: float = 0) -> None:
    """`operation` takes the library, and then the arrays."""
    if not timing.is_chosen(name):
        return
    on_device = [dpnp.asarray(array, sycl_queue=queue) for array in arrays]

    def run() -> Any:
        result = operation(dpnp, *on_device)
        queue.wait()
        return result

    for result in timing.measure(name, run):
        np.testing.assert_allclose(dpnp.asnumpy(result), operation(np, *arrays), tolerance, tolerance, err_msg=name)


a, b = (random.random((300, 1001), np.float32) + 0.5 for _ in range(2))
counts = random.integers(-1000, 1000, 300_007, np.int32)

# For a CPU device, oneMKL computes these in the program itself, straight on the device allocations.
check("arithmetic", lambda xp, x, y: (x + y) * y - x / y, a, b, tolerance=1e-6)
check("exp and sin", lambda xp, x: xp.sin(xp.exp(x)), a, tolerance=1e-5)
check("matrix product", lambda xp, x, y: x @ y.T, a, b, tolerance=1e-5)

check("broadcast", lambda xp, x, y: x.T[::2] + y[:, 0], a, b)
check("strided exp", lambda xp, x: xp.exp(x[:, ::2]), a, tolerance=1e-6)
check("strided sqrt", lambda xp, x: xp.sqrt(x[:, ::3]), a.astype(np.float64), tolerance=1e-14)
check("halves", lambda xp, x: x * x, a.astype(np.float16))
check("complex", lambda xp, x: x[:, ::2] * x[:, ::2], (a + 1j * b).astype(np.complex64), tolerance=1e-5)
check("where", lambda xp, x, y: xp.where(x > y, x, y), a, b)
check("sum", lambda xp, x: xp.sum(x), a, tolerance=1e-4)
check("sum of columns", lambda xp, x: xp.sum(x, axis=0), a, tolerance=1e-5)
check("sum of integers", lambda xp, x: xp.sum(x), counts)
check("product of rows", lambda xp, x: xp.prod(x[:, :50], axis=1), a, tolerance=1e-5)
check("maximum", lambda xp, x: xp.max(x, axis=1), a)
check("argmin", lambda xp, x: xp.argmin(x), a)
check("any", lambda xp, x: xp.any(x > 1.499, axis=1), a)
check("sort of floats", lambda xp, x: xp.sort(x, axis=1), a)
check("sort of integers", lambda xp, x: xp.sort(x), counts)
check("sort of bytes", lambda xp, x: xp.sort(x), counts.astype(np.int8))
check("argsort", lambda xp, x: xp.argsort(x, kind="stable"), counts)
check("cumsum", lambda xp, x: xp.cumsum(x), counts)
check("cumsum of rows", lambda xp, x: xp.cumsum(x, axis=1), a, tolerance=1e-5)
check("mask", lambda xp, x: x[x > 0], counts)

print("all correct")
