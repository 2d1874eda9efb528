"""CLBlast's routines, untuned. The entries are small integers, so the results are exact."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array
import timing

ROWS, COLUMNS, DEPTH = 1000, 1030, 970
ROW_MAJOR, PLAIN, TRANSPOSED = map(ctypes.c_int, (101, 111, 112))

library = ctypes.CDLL("libclblast.so.1")
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
random = np.random.default_rng(1)


def call(routine: str, result: Any, *arguments: Any) -> Any:
    """An array stands for its buffer and an offset of zero."""
    real = ctypes.c_double if routine[0] == "D" else ctypes.c_float
    words: list[Any] = []
    for argument in arguments:
        if isinstance(argument, cl.array.Array):
            words += [ctypes.c_void_p(argument.data.int_ptr), ctypes.c_size_t(0)]
        else:
            convert: dict[type, Callable[[Any], Any]] = {int: ctypes.c_size_t, float: real}
            words.append(convert[type(argument)](argument) if type(argument) in convert else argument)
    status = getattr(library, f"CLBlast{routine}")(*words, ctypes.byref(ctypes.c_void_p(queue.int_ptr)), None)
    assert status == 0, f"{routine} gave error {status}"
    queue.finish()
    return result


def check(name: str, expected: Any, *arguments: Any) -> None:
    """`...` marks the result's place among the arguments."""
    if timing.is_chosen(name):
        result = cl.array.zeros(queue, expected.shape or 1, expected.dtype)
        on_device = [cl.array.to_device(queue, it) if isinstance(it, np.ndarray) else it for it in arguments]
        timing.measure(name, partial(call, name.split()[0], result, *(result if it is ... else it for it in on_device)))
        np.testing.assert_array_equal(result.get(), expected, name)


for letter, dtype in (("S", np.float32), ("D", np.float64)):
    a, b = (random.integers(-4, 5, shape).astype(dtype) for shape in ((ROWS, DEPTH), (DEPTH, COLUMNS)))
    check(
        f"{letter}gemm",
        a @ b,
        ROW_MAJOR,
        PLAIN,
        PLAIN,
        ROWS,
        COLUMNS,
        DEPTH,
        1.0,
        a,
        DEPTH,
        b,
        COLUMNS,
        0.0,
        ...,
        COLUMNS,
    )
    check(f"{letter}gemv", a @ a[0], ROW_MAJOR, PLAIN, ROWS, DEPTH, 1.0, a, DEPTH, a[0], 1, 0.0, ..., 1)
    check(f"{letter}dot", np.vdot(a, a), a.size, ..., a, 1, a, 1)
    check(f"{letter}omatcopy", 2 * a.T, ROW_MAJOR, TRANSPOSED, ROWS, DEPTH, 2.0, a, DEPTH, ..., ROWS)

print("all correct")
