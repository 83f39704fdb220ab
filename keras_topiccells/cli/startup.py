"""Starting TensorFlow without its startup logs, and joining the cluster in TF_CONFIG."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext


@contextmanager
def start_tensorflow(join_cluster: bool) -> Iterator[bool]:
    """Initialize TensorFlow and Keras, and yield whether this process is the chief.

    With `join_cluster` and TF_CONFIG, the block runs in a multi-worker strategy's scope.
    """
    strategy = None
    with _suppress_startup_logs():
        import tensorflow as tf

        from keras_topiccells.training.workers import check_task_type

        # The strategy must be created before TensorFlow initializes its devices.
        if join_cluster and (config := os.environ.get("TF_CONFIG")):
            try:
                check_task_type(tf.distribute.cluster_resolver.TFConfigClusterResolver().task_type)
                strategy = tf.distribute.MultiWorkerMirroredStrategy()  # waits for all workers
            except (ValueError, TypeError, LookupError, AttributeError, tf.errors.OpError) as error:
                raise ValueError(
                    f"cannot join the cluster of TF_CONFIG, {config:.200} ({error!s:.200}). "
                    "Correct it, or unset it to train on this machine alone."
                ) from None
        tf.config.list_logical_devices()
        import keras_topiccells.backend.compat  # noqa: F401 - imports Keras
    try:
        with strategy.scope() if strategy else nullcontext():
            yield not strategy or strategy.extended.should_checkpoint
    except (tf.errors.UnavailableError, tf.errors.AbortedError):
        raise ConnectionError(
            "lost contact with another worker. Restart all workers; with `backup` they resume "
            "from the last backup."
        ) from None


@contextmanager
def _suppress_startup_logs() -> Iterator[None]:
    """Discard standard error within the block, unless TF_CPP_MIN_LOG_LEVEL is 0."""
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        yield
        return
    # C++ code logs some lines before it reads that variable, so file descriptor 2 is redirected.
    sys.stderr.flush()
    saved_descriptor = os.dup(2)
    try:
        with open(os.devnull, "w") as null_device:
            os.dup2(null_device.fileno(), 2)
            yield
            logging.getLogger("tensorflow").setLevel(logging.ERROR)
    finally:
        sys.stderr.flush()
        os.dup2(saved_descriptor, 2)
        os.close(saved_descriptor)
