"""Timing. Machine speed drifts, so implementations are interleaved and keep their best times."""

import time
from collections.abc import Callable


def time_call(function: Callable[[], object]) -> float:
    """Time one call."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_interleaved(
    functions: dict[str, Callable[[], object]], rounds: int = 5
) -> dict[str, float]:
    """Return each function's best time in seconds. Call each once before, to warm it up."""
    best = dict.fromkeys(functions, float("inf"))
    for _ in range(rounds):
        for name, function in functions.items():
            time.sleep(0.01)  # lets the previous library's threads stop spinning
            elapsed = 0.0
            while elapsed < 0.03:  # fast functions are called several times
                last = time_call(function)
                best[name], elapsed = min(best[name], last), elapsed + last
    return best


def measure_matmul_flops(size: int = 1536) -> float:
    """Measure the floating-point operations per second of one large matrix multiplication."""
    import tensorflow as tf

    a = tf.random.normal([size, size])
    return 2 * size**3 / time_interleaved({"matmul": lambda: tf.matmul(a, a)}, rounds=3)["matmul"]
