"""pyopencl's own algorithms, checked against numpy."""

import numpy as np
import pyopencl as cl
import pyopencl.array
import timing
from pyopencl import algorithm, clmath

context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
keys = np.random.default_rng(1).integers(0, 1 << 20, 1 << 20, dtype=np.int32)
reals = keys.astype(np.float32) / keys.max()
device_keys, device_reals = cl.array.to_device(queue, keys), cl.array.to_device(queue, reals.astype(np.float32))
sort = algorithm.RadixSort(context, "int *keys", key_expr="keys[i]", sort_arg_names=["keys"])

timing.compare("radix sort", lambda: sort(device_keys, key_bits=20)[0][0].get(), np.sort(keys), 0)
timing.compare("prefix sum", lambda: cl.array.cumsum(device_keys, np.int64).get(), keys.cumsum(), 0)
timing.compare("count", lambda: algorithm.copy_if(device_keys, "ary[i] % 3 == 0")[1].get(), sum(keys % 3 == 0), 0)
timing.compare("maximum", lambda: cl.array.max(device_keys).get(), keys.max(), 0)
timing.compare("tanh", lambda: clmath.tanh(3 * device_reals - 1).get(), np.tanh(3 * reals - 1), 1e-6)

print("all correct")
