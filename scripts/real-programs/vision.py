"""OpenCV's operations on `UMat`, which run through OpenCL, checked against the same on plain arrays."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

# OpenCV uses a CPU device only when told to, and otherwise hides a failed kernel by running its plain code.
os.environ.setdefault("OPENCV_OPENCL_DEVICE", ":CPU:")
os.environ["OPENCV_OPENCL_RAISE_ERROR"] = "1"

import cv2
import numpy as np
import timing

WIDTH, HEIGHT = 640, 480

random = np.random.default_rng(1)


def picture(channels: int) -> Any:
    coarse = random.integers(0, 256, (HEIGHT // 16, WIDTH // 16, channels), dtype=np.uint8)
    return cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)


rows, columns = np.indices((HEIGHT, WIDTH), dtype=np.float32)
INPUTS = {
    "grey": picture(1),
    "other": picture(1),
    "colour": picture(3),
    "real": picture(1).astype(np.float32) / 255 + 0.01,
    "weights": picture(1).astype(np.float32) / 255 + 0.01,
    "patch": picture(1)[:16, :16].astype(np.float32) / 255,
    "table": random.integers(0, 256, (1, 256), dtype=np.uint8),
    "x": columns + 8 * np.sin(rows / 40),
    "y": rows + 8 * np.cos(columns / 40),
}
INPUTS["moved"] = np.roll(INPUTS["grey"], (2, 3), (0, 1))
INPUTS["square"] = INPUTS["real"][:, :HEIGHT].copy()
STENCIL = random.random((5, 5), dtype=np.float32) / 12
SQUARE = np.ones((5, 5), np.uint8)
TURN = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), 20, 1.6)
TILT = np.array([[1.3, 0.1, -90], [0.05, 1.4, -80], [1e-4, 0, 1]])


def features(image: Any) -> float:
    """The two implementations rank the weakest corners differently, so this counts them."""
    return len(cv2.ORB_create(nfeatures=300).detect(image, None))


def foreground(*frames: Any) -> Any:
    model = cv2.createBackgroundSubtractorMOG2()
    return [cv2.mean(model.apply(frame))[0] for frame in frames]


def motion(before: Any, after: Any) -> Any:
    return cv2.mean(cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST).calc(before, after, None))


# Each operation with its inputs, and how far a value may be from the plain one. Integers may round the other way.
OPERATIONS: dict[str, tuple[Callable[..., Any], str, float]] = {
    "add": (cv2.add, "grey other", 0),
    "subtract": (cv2.subtract, "grey other", 0),
    "multiply": (cv2.multiply, "real weights", 1e-6),
    "divide": (cv2.divide, "real weights", 1e-4),
    "absdiff": (cv2.absdiff, "grey other", 0),
    "addWeighted": (lambda a, b: cv2.addWeighted(a, 0.3, b, 0.6, 5), "grey other", 1),
    "bitwise_xor": (cv2.bitwise_xor, "grey other", 0),
    "min": (cv2.min, "grey other", 0),
    "compare": (lambda a, b: cv2.compare(a, b, cv2.CMP_GT), "grey other", 0),
    "inRange": (lambda a: cv2.inRange(a, (20, 30, 40), (200, 210, 220)), "colour", 0),
    "exp": (cv2.exp, "real", 1e-5),
    "log": (cv2.log, "real", 1e-5),
    "sqrt": (cv2.sqrt, "real", 1e-6),
    "pow": (lambda a: cv2.pow(a, 2.2), "real", 1e-5),
    "magnitude": (cv2.magnitude, "real weights", 1e-6),
    "convertScaleAbs": (lambda a: cv2.convertScaleAbs(a, alpha=200), "real", 1),
    "normalize": (lambda a: cv2.normalize(a, None, 0, 1, cv2.NORM_MINMAX), "real", 1e-6),
    "LUT": (cv2.LUT, "grey table", 0),
    "transpose": (cv2.transpose, "grey", 0),
    "flip": (lambda a: cv2.flip(a, -1), "colour", 0),
    "split": (lambda a: cv2.split(a)[1], "colour", 0),
    "merge": (lambda a, b: cv2.merge([a, b, a]), "grey other", 0),
    "copyMakeBorder": (lambda a: cv2.copyMakeBorder(a, 3, 4, 5, 6, cv2.BORDER_REFLECT), "grey", 0),
    "sum": (cv2.sumElems, "colour", 0),
    "meanStdDev": (lambda a, mask: cv2.meanStdDev(a, mask=mask)[1], "grey other", 1e-4),
    "minMaxLoc": (lambda a: cv2.minMaxLoc(a)[:2], "real", 0),
    "countNonZero": (cv2.countNonZero, "grey", 0),
    "norm": (lambda a, b, mask: cv2.norm(a, b, mask=mask), "real weights other", 1e-2),
    "reduce": (lambda a: cv2.reduce(a, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S), "grey", 0),
    "gemm": (lambda a, b, c: cv2.gemm(a, b, 1, c, 0.5, flags=cv2.GEMM_2_T), "real weights square", 1e-3),
    "dft": (lambda a: cv2.dft(a, flags=cv2.DFT_SCALE | cv2.DFT_COMPLEX_OUTPUT), "real", 1e-6),
    "cvtColor to grey": (lambda a: cv2.cvtColor(a, cv2.COLOR_BGR2GRAY), "colour", 1),
    "cvtColor to YUV": (lambda a: cv2.cvtColor(a, cv2.COLOR_BGR2YUV), "colour", 1),
    "cvtColor to Lab": (lambda a: cv2.cvtColor(a, cv2.COLOR_BGR2Lab), "colour", 1),
    "threshold": (lambda a: cv2.threshold(a, 100, 255, cv2.THRESH_BINARY)[1], "grey", 0),
    "blur": (lambda a: cv2.blur(a, (7, 7)), "grey", 1),
    "GaussianBlur": (lambda a: cv2.GaussianBlur(a, (7, 7), 1.5), "colour", 1),
    "medianBlur 3": (lambda a: cv2.medianBlur(a, 3), "grey", 0),
    "medianBlur 5": (lambda a: cv2.medianBlur(a, 5), "grey", 0),
    "bilateralFilter": (lambda a: cv2.bilateralFilter(a, 5, 30, 3), "grey", 1),
    "filter2D": (lambda a: cv2.filter2D(a, -1, STENCIL), "real", 1e-5),
    "Sobel": (lambda a: cv2.Sobel(a, cv2.CV_16S, 1, 0), "grey", 0),
    "Scharr": (lambda a: cv2.Scharr(a, -1, 0, 1), "real", 1e-5),
    "Laplacian": (lambda a: cv2.Laplacian(a, -1, ksize=5), "real", 1e-4),
    "erode": (lambda a: cv2.erode(a, SQUARE), "grey", 0),
    "morphologyEx": (lambda a: cv2.morphologyEx(a, cv2.MORPH_GRADIENT, SQUARE), "grey", 0),
    "pyrUp": (cv2.pyrUp, "grey", 1),
    "pyrDown": (cv2.pyrDown, "grey", 1),
    "resize": (lambda a: cv2.resize(a, (333, 777)), "real", 1e-4),
    "resize by area": (lambda a: cv2.resize(a, (200, 150), interpolation=cv2.INTER_AREA), "grey", 1),
    "warpAffine": (lambda a: cv2.warpAffine(a, TURN, (WIDTH, HEIGHT)), "real", 1e-2),
    "warpPerspective": (lambda a: cv2.warpPerspective(a, TILT, (WIDTH, HEIGHT)), "real", 1e-2),
    "remap": (lambda a, x, y: cv2.remap(a, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), "real x y", 1e-2),
    "integral": (cv2.integral, "grey", 0),
    "equalizeHist": (cv2.equalizeHist, "grey", 1),
    "calcHist": (lambda a: cv2.calcHist([a], [0], None, [256], [0, 256]), "grey", 0),
    "CLAHE": (lambda a: cv2.createCLAHE(3).apply(a), "grey", 1),
    "matchTemplate": (lambda a, b: cv2.matchTemplate(a, b, cv2.TM_CCORR), "real patch", 1e-3),
    "cornerHarris": (lambda a: cv2.cornerHarris(a, 3, 3, 0.04), "real", 1e-7),
    "Canny": (lambda a: cv2.Canny(a, 40, 80), "grey", 0),
    "ORB": (features, "grey", 10),
    "MOG2": (foreground, "grey grey moved other", 0.5),
    "DIS flow": (motion, "grey moved", 0.2),
}


def values(result: Any) -> Any:
    return np.asarray(result.get() if isinstance(result, cv2.UMat) else result, np.float64).ravel()


def finished(operation: Callable[..., Any], inputs: list[Any]) -> Any:
    result = operation(*inputs)
    cv2.ocl.finish()
    return result


def main() -> None:
    if not cv2.ocl.useOpenCL():
        sys.exit("OpenCV has found no OpenCL device")
    if timing.IS_TIMED and "PoCL" in cv2.ocl.Device.getDefault().version():
        print("Laplacian is left out: with it, PoCL 7.1 corrupts the program's heap")
        del OPERATIONS["Laplacian"]
    wrong = 0
    for name in filter(timing.is_chosen, OPERATIONS):
        operation, inputs, tolerance = OPERATIONS[name]
        arrays = [INPUTS[key] for key in inputs.split()]
        results = timing.measure(name, partial(finished, operation, [cv2.UMat(array) for array in arrays]))
        difference = np.abs(np.array([values(result) for result in results]) - values(operation(*arrays))).max()
        wrong += not difference <= tolerance
        print(f"{name}: differs by {difference:.3g}, and may by {tolerance}", flush=True)
    if wrong:
        sys.exit(f"{wrong} operations are wrong")
    print("all correct")


main()
