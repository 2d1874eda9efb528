"""pyclesperanto's filters on a volume, checked against SciPy."""

import numpy as np
import pyclesperanto as cle
import timing
from scipy import ndimage

volume = np.random.default_rng(1).random((32, 128, 128), dtype=np.float32)
cle.select_device(device_type="all")
device = cle.push(volume)
box = {"radius_x": 1, "radius_y": 1, "radius_z": 1}

blurred = ndimage.gaussian_filter(volume, 2, mode="nearest")
timing.compare("Gaussian", lambda: cle.gaussian_blur(device, sigma_x=2, sigma_y=2, sigma_z=2).get(), blurred, 1e-3)
timing.compare("maximum", lambda: cle.maximum_filter(device, **box).get(), ndimage.maximum_filter(volume, 3), 0)
timing.compare("median", lambda: cle.median(device, **box).get(), ndimage.median_filter(volume, 3, mode="nearest"), 0)
timing.compare("projection", lambda: cle.sum_z_projection(device).get(), volume.sum(axis=0), 1e-4)
timing.compare("threshold", lambda: cle.greater_constant(device, scalar=0.5).get(), volume > 0.5, 0)

print("all correct")
