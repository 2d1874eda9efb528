"""A small convolutional network in tinygrad, with its gradients, checked against numpy."""

import numpy as np
from tinygrad import Tensor

DEVICE = "CL"

random = np.random.default_rng(1)
images = random.standard_normal((8, 3, 18, 18), dtype=np.float32)
filters = random.standard_normal((16, 3, 3, 3), dtype=np.float32) / 5
weights = random.standard_normal((16 * 8 * 8, 10), dtype=np.float32) / 30
labels = np.eye(10, dtype=np.float32)[random.integers(0, 10, 8)]

x, f, w, y = (Tensor(array, device=DEVICE) for array in (images, filters, weights, labels))
scores = (x.conv2d(f).relu().max_pool2d().flatten(1) @ w).log_softmax()
loss = -(scores * y).sum()
filters_gradient, weights_gradient = loss.gradient(f, w)

windows = np.lib.stride_tricks.sliding_window_view(images.astype(np.float64), (3, 3), axis=(2, 3))
active = np.maximum(np.einsum("ncyxij,ocij->noyx", windows, filters), 0).reshape(8, 16, 8, 2, 8, 2)
pooled = active.max(axis=(3, 5), keepdims=True)
logits = pooled.reshape(8, -1) @ weights
expected = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
errors = np.exp(expected) - labels
back = ((errors @ weights.T).reshape(pooled.shape) * (active == pooled) * (active > 0)).reshape(8, 16, 16, 16)

np.testing.assert_allclose(scores.numpy(), expected, atol=1e-4)
np.testing.assert_allclose(weights_gradient.numpy(), pooled.reshape(8, -1).T @ errors, atol=1e-4)
np.testing.assert_allclose(filters_gradient.numpy(), np.einsum("noyx,ncyxij->ocij", back, windows), atol=1e-4)

numbers = random.integers(0, 1000, 3000, dtype=np.int32)
np.testing.assert_array_equal(Tensor(numbers, device=DEVICE).cumsum().numpy(), numbers.cumsum())
np.testing.assert_array_equal(Tensor(numbers[:200], device=DEVICE).sort()[0].numpy(), np.sort(numbers[:200]))

print("all correct")
