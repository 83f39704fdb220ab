"""Synchronizing the worker processes of the current `tf.distribute` strategy.

With a single process, no message is sent.
"""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import tensorflow as tf

_SUPPORTED_STRATEGIES = (
    tf.distribute.MirroredStrategy,
    tf.distribute.MultiWorkerMirroredStrategy,
    tf.distribute.OneDeviceStrategy,
)
_MAX_MESSAGE_WORDS = 1 << 22  # of 8 bytes; gRPC refuses a message over 2 GB


def check_task_type(task_type: str | None) -> None:
    """Refuse a cluster task that takes no part in training: it would train alone and save."""
    if task_type not in (None, "chief", "worker"):
        raise ValueError(
            f"TF_CONFIG gives this process the task type {task_type!r}, but only a 'chief' or a "
            "'worker' can train. Remove this task from the cluster, or make it a worker."
        )


def check_strategy() -> None:
    """Raise ValueError unless a generator can train in the current scope."""
    if not tf.distribute.has_strategy():
        return
    if not isinstance(strategy := tf.distribute.get_strategy(), _SUPPORTED_STRATEGIES):
        raise ValueError(
            f"A generator cannot train under {type(strategy).__name__}. Use MirroredStrategy on "
            "one machine, or MultiWorkerMirroredStrategy on several."
        )
    check_task_type(getattr(strategy.cluster_resolver, "task_type", None))
    if not tf.distribute.in_cross_replica_context():
        raise ValueError(
            "A generator cannot train inside `strategy.run`, as it runs the replicas itself. "
            "Call it directly under `with strategy.scope():`."
        )


def count_workers() -> int:
    if not tf.distribute.has_strategy():
        return 1
    strategy = tf.distribute.get_strategy()
    return strategy.num_replicas_in_sync // len(strategy.extended.worker_devices)


def is_chief() -> bool:
    """Whether this is the process that prints and writes."""
    return count_workers() == 1 or tf.distribute.get_strategy().extended.should_checkpoint


def _sum_over_workers(values: Sequence[int] | np.ndarray) -> np.ndarray:
    integers = np.asarray(values, np.int64)
    if count_workers() == 1:
        return integers
    return tf.distribute.get_strategy().reduce("SUM", tf.identity(integers), axis=None).numpy()


def run_on_chief(function: Callable[[], bytes | None]) -> bytes:
    """Call `function` on the chief only, and broadcast its result or its error to all workers."""
    if count_workers() == 1:
        return function() or b""
    data, exception = b"", None
    if is_chief():
        try:
            data = function() or b""
        except Exception as error:
            data, exception = str(error).encode(errors="replace"), error
    size, has_failed = _sum_over_workers([len(data), exception is not None])
    words = np.frombuffer(data.ljust(size + 8 - size % 8, b"\0"), np.int64)
    messages = np.split(words, range(_MAX_MESSAGE_WORDS, len(words), _MAX_MESSAGE_WORDS))
    data = np.concatenate(list(map(_sum_over_workers, messages))).tobytes()[:size]
    if has_failed:
        raise exception or ValueError(f"The chief worker failed: {data.decode()}")
    return data


def check_workers_agree(fingerprint: dict[str, str]) -> None:
    """Raise ValueError on all workers if any has another `fingerprint` than the chief."""
    chief_values = run_on_chief(lambda: "\n".join(fingerprint.values()).encode()).decode()
    differences = [a != b for a, b in zip(fingerprint.values(), chief_values.split("\n"))]
    for name, difference_count in zip(fingerprint, _sum_over_workers(differences)):
        if difference_count:
            raise ValueError(
                f"The workers differ in {name}. Give each the same options and all of the data; "
                "training shards each batch itself."
            )


@contextmanager
def synchronize_stops() -> Iterator[Callable[[bool], bool]]:
    """Yield a function that maps this worker's stop request to whether any worker has one.

    It also raises KeyboardInterrupt on all workers if one received SIGINT. Raising immediately
    would leave the others blocked in the next collective operation.
    """
    interrupted = threading.Event()

    def should_stop(is_requested: bool) -> bool:
        request_count, signal_count = _sum_over_workers([bool(is_requested), interrupted.is_set()])
        if signal_count:
            raise KeyboardInterrupt
        return bool(request_count)

    defers_signal = (
        count_workers() > 1
        and threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if defers_signal:
        signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield should_stop
    finally:
        if defers_signal:
            signal.signal(signal.SIGINT, signal.default_int_handler)
