"""Operations that treat the batch shards of a `tf.distribute` strategy's replicas as one batch.

Outside `strategy.run`, and with one replica, nothing here adds an operation.
"""

from collections.abc import Callable

import tensorflow as tf


def count_replicas() -> int:
    """Return the number of replicas that run this code synchronously."""
    context = tf.distribute.get_replica_context()
    return context.num_replicas_in_sync if context else 1


def get_replica_index() -> tf.Tensor:
    """Return this replica's index among the replicas of all workers."""
    return tf.distribute.get_replica_context().replica_id_in_sync_group


def sum_over_replicas(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    """Sum tensors of one dtype over all replicas, in one differentiable all-reduce."""
    if count_replicas() == 1:
        return tensors
    flat = tf.concat([tf.reshape(each, [-1]) for each in tensors], 0)
    total = tf.distribute.get_replica_context().all_reduce("SUM", flat)
    parts = tf.split(total, tf.stack([tf.size(each) for each in tensors]), num=len(tensors))
    return [
        tf.ensure_shape(tf.reshape(part, tf.shape(each)), each.shape)
        for part, each in zip(parts, tensors)
    ]


def compute_max_over_replicas(size: tf.Tensor) -> tf.Tensor:
    """Return the largest of the replicas' sizes."""
    if count_replicas() == 1:
        return size
    one_hot = tf.one_hot(get_replica_index(), count_replicas(), dtype=tf.float64)
    (sizes,) = sum_over_replicas([one_hot * tf.cast(size, tf.float64)])
    return tf.cast(tf.reduce_max(sizes), size.dtype)


def average_over_batch(values: tf.Tensor) -> tf.Tensor:
    """Return the mean of `[batch]` values over all replicas, whose shards may differ in size."""
    if count_replicas() == 1:
        return tf.reduce_mean(values)
    total, size = sum_over_replicas([tf.reduce_sum(values), tf.cast(tf.size(values), values.dtype)])
    return total / size


def draw_replica_rows(
    draw: Callable[[int | tf.Tensor], tf.Tensor], row_count: int | tf.Tensor
) -> tf.Tensor:
    """Return `row_count` random rows from `draw(row_count)`, different on each replica.

    Replicas with the same seed draw the same values, so each draws all rows and keeps its shard.
    """
    if count_replicas() == 1:
        return draw(row_count)
    return draw(row_count * count_replicas())[get_replica_index() :: count_replicas()]


def mark_replica(tensor: tf.Tensor) -> tf.Tensor:
    """Record on `tensor` which replica created it, for `filter_replica_tensors`."""
    if count_replicas() > 1:
        tensor._replica_context = tf.distribute.get_replica_context()
    return tensor


def filter_replica_tensors(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    """Omit the tensors that other replicas have passed to `mark_replica`."""
    context = tf.distribute.get_replica_context()
    return [
        tensor
        for tensor in tensors
        if count_replicas() == 1 or getattr(tensor, "_replica_context", context) is context
    ]
