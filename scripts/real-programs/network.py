"""A small convolutional network in tinygrad, with its gradients, and some other operations, checked against numpy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import timing
from tinygrad import Device, Tensor, TinyJit

DEVICE = "CL"
BATCH = 32

random = np.random.default_rng(1)


def check(name: str, operation: Callable[..., Any], inputs: list[Any], expected: list[Any], tolerance: float) -> None:
    """After its first calls, tinygrad replays the launches that it has recorded."""
    if not timing.is_chosen(name):
        return
    tensors = [Tensor(array, device=DEVICE).realize() for array in inputs]
    recorded = TinyJit(lambda *tensors: [result.realize() for result in operation(*tensors)])

    def run() -> Any:
        results = recorded(*tensors)
        Device[DEVICE].synchronize()
        return results

    for results in timing.measure(name, run):
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(result.numpy(), wanted, atol=tolerance, err_msg=name)


def train(x: Any, f: Any, w: Any, y: Any) -> list[Any]:
    scores = (x.conv2d(f).relu().max_pool2d().flatten(1) @ w).log_softmax()
    return [scores, *(-(scores * y).sum()).gradient(f, w)]


images = random.standard_normal((BATCH, 3, 18, 18), dtype=np.float32)
filters = random.standard_normal((16, 3, 3, 3), dtype=np.float32) / 5
weights = random.standard_normal((16 * 8 * 8, 10), dtype=np.float32) / 30
labels = np.eye(10, dtype=np.float32)[random.integers(0, 10, BATCH)]

windows = np.lib.stride_tricks.sliding_window_view(images.astype(np.float64), (3, 3), axis=(2, 3))
active = np.maximum(np.einsum("ncyxij,ocij->noyx", windows, filters), 0).reshape(BATCH, 16, 8, 2, 8, 2)
pooled = active.max(axis=(3, 5), keepdims=True)
logits = pooled.reshape(BATCH, -1) @ weights
scores = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
errors = np.exp(scores) - labels
back = ((errors @ weights.T).reshape(pooled.shape) * (active == pooled) * (active > 0)).reshape(BATCH, 16, 16, 16)
gradients = [np.einsum("noyx,ncyxij->ocij", back, windows), pooled.reshape(BATCH, -1).T @ errors]
check("training step", train, [images, filters, weights, labels], [scores, *gradients], 2e-4)

a, b = random.standard_normal((2, 512, 512), dtype=np.float32)
check("matrix product", lambda a, b: [a @ b], [a, b], [a.astype(np.float64) @ b], 1e-3)
check("softmax", lambda a: [a.softmax()], [a], [np.exp(a) / np.exp(a).sum(axis=1, keepdims=True)], 1e-6)
normal = (a - a.mean(axis=1, keepdims=True)) / np.sqrt(a.var(axis=1, keepdims=True) + 1e-5)
check("layer norm", lambda a: [a.layernorm()], [a], [normal], 1e-5)

numbers = random.integers(0, 1000, 30_000, dtype=np.int32)
check("cumulative sum", lambda n: [n.cumsum()], [numbers], [numbers.cumsum()], 0)
check("sort", lambda n: [n.sort()[0]], [numbers[:200]], [np.sort(numbers[:200])], 0)

print("all correct")
