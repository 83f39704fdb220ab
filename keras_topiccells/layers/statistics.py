"""The batch statistics and the moving averages of `SequenceNormalization`.

In training, causal normalization uses the statistics of the timesteps up to the current one. For a
state that starts at zero, those differ greatly from the whole sequence's, so inference also needs
them per timestep. They change more slowly at later timesteps, so a table with 8 rows for each
doubling of the timestep number supports any sequence length.
"""

from typing import NamedTuple

import tensorflow as tf

from keras_topiccells.backend import compat, distribution
from keras_topiccells.layers.stateful import StateStore

_ROWS_PER_DOUBLING = 8
TABLE_SIZE = 20 * _ROWS_PER_DOUBLING + 1  # timesteps after 2**20 share the last row
_MIN_BATCH_COUNT = 0.01  # at momentum 0.9, a row decays to this 44 to 66 batches after its update
_NOISE_FLOOR = 1e-3  # times epsilon; a smaller variance is rounding error


def sum_over_batch(x: tf.Tensor, mask: tf.Tensor | None) -> list[tf.Tensor]:
    """Return each timestep's count, sum and sum of squares of `x`, which is zero where masked."""
    weights = tf.ones(tf.shape(x)[:2], x.dtype) if mask is None else tf.cast(mask, x.dtype)
    count, total = tf.reduce_sum(weights, axis=0)[:, None], tf.reduce_sum(x, axis=0)
    squares = tf.math.squared_difference(x, tf.stop_gradient(total / tf.maximum(count, 1)))
    deviation = tf.reduce_sum(squares if mask is None else squares * weights[:, :, None], axis=0)
    # Combining the timesteps subtracts large numbers, which loses too much precision in float32.
    count, total, deviation = (tf.cast(each, tf.float64) for each in (count, total, deviation))
    return [count, total, deviation + total**2 / tf.maximum(count, 1)]


def compute_moments(sums: list[tf.Tensor], dtype: str) -> list[tf.Tensor]:
    """Return the count, mean and variance over all replicas, from each one's three `sums`."""
    count, total, squares = distribution.sum_over_replicas(sums)
    mean = total / tf.maximum(count, 1)
    variance = tf.maximum(squares / tf.maximum(count, 1) - mean**2, 0)
    return [count, tf.cast(mean, dtype), tf.cast(variance, dtype)]


def update_moving_average(average: tf.Variable, value: tf.Tensor, weight: tf.Tensor) -> None:
    """Set `average` to `(1 - weight) * average + weight * value`."""
    average.assign_add(weight * (value - compat.read_variable(average, value.dtype)))


def compute_table_rows(
    x: tf.Tensor, mask: tf.Tensor | None, counter: StateStore | None
) -> tf.Tensor:
    """Return the `TimestepTable` row of each timestep of `x`, as `[batch or 1, time]`.

    Args:
        counter: for a stateful layer, each sequence's number of valid timesteps in earlier calls.
            This function advances it.
    """
    valid = tf.ones(tf.shape(x if counter else x[:1])[:2]) if mask is None else mask
    valid, offset = tf.cast(valid, tf.float32), tf.zeros([1, 1])
    if counter:
        valid = counter.assert_batch_size(valid)
        [offset] = counter.read_state(default=[offset])
        counter.write_state([offset + tf.reduce_sum(valid, axis=1, keepdims=True)])
    doublings = tf.math.log(tf.maximum(offset + tf.cumsum(valid, axis=1), 1.0)) / tf.math.log(2.0)
    return tf.cast(tf.minimum(_ROWS_PER_DOUBLING * doublings + 0.5, TABLE_SIZE - 1), tf.int32)


class TimestepTable(NamedTuple):
    """Moving averages of the statistics that each timestep was normalized by in training."""

    averages: tf.Variable  # [3, TABLE_SIZE, width]: the mean, variance and mean's squared error
    batch_counts: tf.Variable  # [TABLE_SIZE, 1]: decayed count of the batches that reached a row

    def add_batch(
        self,
        momentum: tf.Tensor,
        rows: tf.Tensor,
        mask: tf.Tensor,
        mean: tf.Tensor,
        variance: tf.Tensor,
    ) -> None:
        """Update the rows that one training batch reached.

        Args:
            rows, mask: `[batch, time]`. Sequences with different padding reach a row at
                different timesteps.
            mean, variance: `[time, width]`, the statistics that each timestep was normalized by.
        """
        time, dtype = tf.shape(mask)[1], mean.dtype
        indices = tf.broadcast_to(rows * time + tf.range(time), tf.shape(mask))
        counts = tf.math.unsorted_segment_sum(tf.cast(mask, tf.float64), indices, TABLE_SIZE * time)
        counts = tf.reshape(counts, [TABLE_SIZE, time])
        sums = [counts @ tf.cast(each, tf.float64) for each in (mean, variance)]
        count, *sums = distribution.sum_over_replicas(
            [tf.reduce_sum(counts, axis=1, keepdims=True), *sums]
        )
        mean, variance = (tf.cast(each / tf.maximum(count, 1), dtype) for each in sums)

        is_reached = tf.cast(count > 0, dtype)
        batch_counts = momentum * compat.read_variable(self.batch_counts, dtype) + is_reached
        weight = is_reached / tf.maximum(batch_counts, 1)
        error = (1 - weight) * (mean - compat.read_variable(self.averages, dtype)[0]) ** 2
        update_moving_average(self.averages, tf.stack([mean, variance, error]), weight)
        self.batch_counts.assign(batch_counts)

    def get_mean_and_scale(
        self, rows: tf.Tensor, epsilon: float, default: list[tf.Tensor]
    ) -> list[tf.Tensor]:
        """Return the mean and the scale that normalize the timesteps at `rows`.

        ::

            scale = variance / (variance + error) / sqrt(variance + epsilon)

        The first factor is near 1, unless all sequences are equal at a timestep, as at a start
        token. The training output is zero there, whereas the second factor alone would amplify the
        error of the mean in every layer.

        A row without a recent update uses the nearest earlier row that has one, or else `default`.
        """
        averages, batch_counts = (compat.read_variable(each, default[0].dtype) for each in self)
        recent = tf.where(batch_counts[:, 0] > _MIN_BATCH_COUNT, tf.range(TABLE_SIZE), -1)
        source = tf.reduce_max(tf.where(recent <= rows[..., None], recent, -1), axis=-1)
        mean, variance, error = tf.unstack(tf.gather(averages, tf.maximum(source, 0), axis=1))
        shrinkage = variance / (variance + error + _NOISE_FLOOR * epsilon)
        scale = tf.where(variance > 0, shrinkage * tf.math.rsqrt(variance + epsilon), 0)
        return [tf.where(source[..., None] < 0, *pair) for pair in zip(default, (mean, scale))]
