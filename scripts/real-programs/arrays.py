"""An array computation, a reduction and a scan in pyopencl, checked against numpy."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import timing
from pyopencl import clmath
from pyopencl.scan import InclusiveScanKernel

COUNT = 1_000_003

context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
random = np.random.default_rng(1)

x, y = random.random(COUNT, dtype=np.float32), random.random(COUNT, dtype=np.float32)
device_x, device_y = cla.to_device(queue, x), cla.to_device(queue, y)
for result in timing.measure("arithmetic", lambda: (2 * device_x + clmath.sin(device_y)).get()):
    np.testing.assert_allclose(result, 2 * x + np.sin(y), rtol=1e-5)
np.testing.assert_allclose(cla.dot(device_x, device_y).get(), x.astype(np.float64) @ y, rtol=1e-4)
np.testing.assert_equal(cla.max(device_x).get(), x.max())

counts = random.integers(0, 100, COUNT, dtype=np.int32)
device_counts = cla.to_device(queue, counts)
np.testing.assert_equal(cla.sum(device_counts).get(), counts.sum())
InclusiveScanKernel(context, np.int32, "a + b", neutral="0")(device_counts)
np.testing.assert_array_equal(device_counts.get(), np.cumsum(counts))

print("all correct")
