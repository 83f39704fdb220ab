"""Training with a time limit, so that models of different speeds compare fairly."""

import os
import sys
import time
from collections.abc import Callable


def train_with_time_limit(time_limit: float, model, get_batch: Callable[[], tuple]) -> int:
    """Train a compiled model for `time_limit` seconds, with compilation; return the step count.

    The learning rate decays linearly to zero over that time. If TensorFlow is limited to one
    thread, the limit is CPU time, so that other processes do not count.
    """
    is_single_threaded = os.environ.get("TF_NUM_INTRAOP_THREADS") == "1"
    clock = time.process_time if is_single_threaded else time.perf_counter
    start, learning_rate, step_count = clock(), float(model.optimizer.learning_rate.numpy()), 0
    for tenth in range(1, 11):
        losses = []
        while (elapsed_fraction := (clock() - start) / time_limit) < tenth / 10:
            model.optimizer.learning_rate.assign(learning_rate * (1 - elapsed_fraction))
            model.reset_metrics()
            losses.append(model.train_on_batch(*get_batch()))
        step_count += len(losses)
        if losses:
            print(f"{tenth}0%: training loss {sum(losses) / len(losses):.4f}", file=sys.stderr)
    return step_count
