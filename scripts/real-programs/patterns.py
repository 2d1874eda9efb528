"""Patterns from real programs on which a runtime can stumble: generated kernels, first copies, and queues side by side.

Each generated kernel comes in two sizes, ten times apart, so its first times show how compilation grows.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl
import timing

ITEMS, FEATURES, TREE_DEPTH = 1 << 14, 32, 6
SAMPLES = 9
SPIN = """kernel void run(global uint *out, uint steps) {
    uint x = get_global_id(0) + 1;
    for (uint i = 0; i < steps; i++) x ^= x << 13, x ^= x >> 17, x ^= x << 5;
    out[get_global_id(0)] = x;
}"""

context = cl.create_some_context(interactive=False)
queue, other_queue = cl.CommandQueue(context), cl.CommandQueue(context)
random = np.random.default_rng(1)

# A kernel's source, its input, and the output that it must give.
Generated = tuple[str, Any, Any]


def upload(array: Any) -> cl.Buffer:
    return cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array)


def build(source: str) -> Any:
    return cl.Program(context, source).build(cache_dir=False).run


def trees(count: int) -> Generated:
    rows = random.integers(0, 1000, (ITEMS, FEATURES)).astype(np.float32)

    def tree(depth: int) -> tuple[str, Any]:
        number, feature = random.integers(1000), random.integers(FEATURES)
        if depth == 0:
            return f"sum += {number};", number
        (low, if_low), (high, if_high) = tree(depth - 1), tree(depth - 1)
        text = f"if (row[{feature}] < {number}) {{ {low} }} else {{ {high} }}\n"
        return text, np.where(rows[:, feature] < number, if_low, if_high)

    texts, votes = zip(*(tree(TREE_DEPTH) for _ in range(count)), strict=True)
    start = f"global const float *row = in + {FEATURES} * i; float sum = 0;"
    return (kernel_of("float", f"{start} {''.join(texts)} out[i] = sum;"), rows, np.sum(votes, 0).astype(np.float32))


def cipher(rounds: int) -> Generated:
    """Rounds of table look-ups in the manner of AES."""
    tables, blocks = (random.integers(0, 1 << 32, shape, dtype=np.uint32) for shape in ((4, 256), (ITEMS, 4)))
    state, text = blocks, "uint4 s = in[i];"
    for key in random.integers(0, 1 << 32, rounds, dtype=np.uint32):
        words = (" ^ ".join(f"T{t}[s.s{(c + t) % 4} >> {8 * t} & 255]" for t in range(4)) for c in range(4))
        text += f"s = (uint4)({', '.join(words)}) ^ {key}u;\n"
        state = np.bitwise_xor.reduce([tables[t][np.roll(state, -t, 1) >> 8 * t & 255] for t in range(4)]) ^ key
    head = "".join(f"constant uint T{t}[] = {{{'u, '.join(map(str, table))}u}};\n" for t, table in enumerate(tables))
    return head + kernel_of("uint4", f"{text} out[i] = s;"), blocks, state


def mathematics(steps: int) -> Generated:
    start = random.uniform(0.5, 1.5, (ITEMS, 8))
    x, text = start, "double8 x = in[i];"
    for step in range(1, steps + 1):
        text += f"x = pow(exp(sin(x)), 0.5) + atan2(log(x + {step}), 3 + cos(x));\n"
        x = np.exp(np.sin(x)) ** 0.5 + np.arctan2(np.log(x + step), 3 + np.cos(x))
    return kernel_of("double8", f"{text} out[i] = x;"), start, x


def kernel_of(element: str, body: str) -> str:
    return (
        f"kernel void run(global {element} *out, global const {element} *in) {{ size_t i = get_global_id(0); {body} }}"
    )


def check_generated(name: str, source: str, given: Any, expected: Any) -> None:
    found = np.empty_like(expected)
    kernels: list[Any] = []
    buffers = upload(found), upload(given)

    def run() -> None:
        if not kernels:
            kernels.append(build(source))
        kernels[0](queue, (ITEMS,), (64,), *buffers).wait()

    timing.measure(name, run)
    cl.enqueue_copy(queue, found, buffers[0])
    np.testing.assert_allclose(found, expected, rtol=1e-12, err_msg=name)


def sample(name: str, once: Callable[[], float]) -> None:
    """`once` does its own setting up and checking, and gives the milliseconds that count."""
    if timing.is_chosen(name):
        first, *later = (once() for _ in range(SAMPLES))
        timing.report(name, first, statistics.median(later))


def first_copy(mebibytes: int, is_read: bool) -> Callable[[], float]:
    """A new buffer's first write, or its first read after a fill."""
    words = random.integers(0, 1 << 32, mebibytes << 18, dtype=np.uint32)
    found = words.copy()

    def once() -> float:
        buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, words.nbytes)
        if is_read:
            cl.enqueue_fill_buffer(queue, buffer, words[0], 0, words.nbytes).wait()
        _, writing = timing.clock(lambda: is_read or (cl.enqueue_copy(queue, buffer, words), queue.finish()))
        _, reading = timing.clock(lambda: cl.enqueue_copy(queue, found, buffer))
        assert (found == (words[0] if is_read else words)).all()
        buffer.release()
        return reading if is_read else writing

    return once


def beside_long_kernel(launches: bool) -> Callable[[], float]:
    word, busy = np.zeros(1, np.uint32), upload(np.zeros(1, np.uint32))
    small = upload(np.array([7], np.uint32))

    def once() -> float:
        long = spin(other_queue, (1,), None, busy, np.uint32(50_000_000))
        other_queue.flush()
        time.sleep(0.03)
        start = time.perf_counter()
        if launches:
            spin(queue, (1,), None, small, np.uint32(0))
        cl.enqueue_copy(queue, word, small)
        taken = time.perf_counter() - start
        assert word == (1 if launches else 7)
        long.wait()
        return 1000 * taken

    return once


for generate, size in ((trees, 4), (cipher, 3), (mathematics, 1)):
    for times in (size, 10 * size):
        if timing.is_chosen(label := f"{generate.__name__} {times}"):
            check_generated(label, *generate(times))

for size in (1, 64):
    sample(f"first write {size} MiB", first_copy(size, False))
    sample(f"first read {size} MiB", first_copy(size, True))

spin = build(SPIN)
spin(queue, (1,), None, upload(np.zeros(1, np.uint32)), np.uint32(0)).wait()
sample("read beside a kernel", beside_long_kernel(False))
sample("launch beside a kernel", beside_long_kernel(True))

print("all correct")
