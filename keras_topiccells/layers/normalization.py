"""Batch normalization for sequences."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from keras_topiccells import checks
from keras_topiccells.backend import distribution
from keras_topiccells.backend.compat import NO_AUTOCAST, REPLICA_MEAN, read_variable, register
from keras_topiccells.layers import statistics
from keras_topiccells.layers.stateful import StatefulLayer, StateStore
from keras_topiccells.layers.unroll.indexing import apply_mask, set_static_shape

_POOLED_WEIGHT_COUNT = 5  # all weights except the two of the timestep table


@register
class SequenceNormalization(StatefulLayer):
    """Batch normalization of `[batch, time, features]` that ignores masked timesteps.

    ::

        y_t = gamma * (x_t - mean) / sqrt(variance + epsilon) + beta

    In training, the statistics are pooled over all valid timesteps of the batch, on all replicas.
    Inference uses moving averages. Those start as the arithmetic mean over the batches seen, so
    they are usable after the first batch.

    Args:
        causal: in training, pool only the timesteps up to `t` for timestep `t`. The moving
            averages are then kept per timestep, counting each sequence's valid timesteps.
        momentum: the maximum weight of the previous moving averages in an update.
        stateful: continue the timestep count of the previous call, until `reset_state()`.

    >>> x = tf.constant([[[1.0], [3.0], [99.0]]])
    >>> y = SequenceNormalization(epsilon=0)(x, mask=tf.constant([[1, 1, 0]]), training=True)
    >>> y[0, :2, 0].numpy().tolist()
    [-1.0, 1.0]
    """

    plain_arguments = ("causal", "momentum", "epsilon", "stateful")

    def __init__(
        self,
        causal: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        stateful: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(stateful, **kwargs)
        self.causal = bool(causal)
        self.momentum = checks.check_number("momentum", momentum, below=1)
        self.epsilon = checks.check_number("epsilon", epsilon)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        checks.check_shape("inputs", input_shape, batch=None, time=None, features=None)
        width = checks.get_static_width("inputs", input_shape)

        def add_weight(
            name: str,
            shape: tuple[int | None, ...],
            initializer: str = "zeros",
            trainable: bool = False,
        ) -> tf.Variable:
            options = {"initializer": initializer, "trainable": trainable, **NO_AUTOCAST}
            return self.add_weight(name=name, shape=shape, aggregation=REPLICA_MEAN, **options)

        self.gamma = add_weight("gamma", (width,), "ones", trainable=True)
        self.beta = add_weight("beta", (width,), trainable=True)
        self.moving_mean = add_weight("moving_mean", (width,))
        self.moving_variance = add_weight("moving_variance", (width,), "ones")
        self.updates_seen = add_weight("updates_seen", ())
        if self.causal:
            self.by_step = add_weight("by_step", (3, statistics.TABLE_SIZE, width))
            self.by_step_batches = add_weight("by_step_batches", (statistics.TABLE_SIZE, 1))
            self._store = StateStore(1, input_shape[0], "float32") if self.stateful else None
        super().build(input_shape)

    def call(
        self,
        inputs: tf.Tensor,
        mask: tf.Tensor | None = None,
        training: bool | None = None,
        table_rows: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Normalize `inputs`. `DeepIndRNN` passes `table_rows`, computed once for all layers."""
        mask = None if mask is None else tf.cast(mask, tf.bool)
        x = apply_mask(tf.cast(inputs, self.dtype), mask)
        use_batch_statistics = training and self.trainable
        if self.causal:
            if table_rows is None:
                table_rows = statistics.compute_table_rows(x, mask, self._store)
            table = statistics.TimestepTable(self.by_step, self.by_step_batches)
            scale, shift = (
                self._fit_causal_scale_and_shift(table, table_rows, x, mask)
                if use_batch_statistics
                else self._look_up_scale_and_shift(table, table_rows)
            )
        elif use_batch_statistics:
            sums = statistics.sum_over_batch(x, mask)
            _, mean, variance = self._fit_moments([tf.reduce_sum(s, 0, True) for s in sums])
            scale, shift = self._compute_scale_and_shift(
                mean, tf.math.rsqrt(variance + self.epsilon)
            )
        else:
            scale, shift = self._compute_scale_and_shift(*self._get_pooled_mean_and_scale())
        return tf.cast(set_static_shape(x * scale + shift, x.shape), self.compute_dtype)

    def _compute_scale_and_shift(self, mean: tf.Tensor, scale: tf.Tensor) -> list[tf.Tensor]:
        """Fold `gamma` and `beta` into `(x - mean) * scale`; return the new scale and a shift."""
        scale *= read_variable(self.gamma, self.dtype)
        return [scale, read_variable(self.beta, self.dtype) - mean * scale]

    def _get_pooled_mean_and_scale(self) -> list[tf.Tensor]:
        variance = read_variable(self.moving_variance, self.dtype)
        return [read_variable(self.moving_mean, self.dtype), tf.math.rsqrt(variance + self.epsilon)]

    def _fit_moments(self, sums: list[tf.Tensor]) -> list[tf.Tensor]:
        """Update the pooled averages from the last row of `sums`, which covers the whole batch.

        Returns:
            1 if the batch has a valid timestep and otherwise 0, and each row's mean and variance.
        """
        count, mean, variance = statistics.compute_moments(sums, self.dtype)
        has_data = tf.cast(count[-1, 0] > 0, self.dtype)
        update_count = read_variable(self.updates_seen, self.dtype)
        weight = has_data * tf.maximum(1 / (update_count + 1), 1 - self.momentum)
        statistics.update_moving_average(self.moving_mean, mean[-1], weight)
        statistics.update_moving_average(self.moving_variance, variance[-1], weight)
        self.updates_seen.assign_add(has_data)
        return [has_data, mean, variance]

    def _fit_causal_scale_and_shift(
        self, table: statistics.TimestepTable, rows: tf.Tensor, x: tf.Tensor, mask: tf.Tensor | None
    ) -> list[tf.Tensor]:
        """Return each timestep's scale and shift from the batch, and update the moving averages."""
        time = tf.shape(x)[1]
        # Another replica's batch may be padded to a greater length.
        padding = [[0, distribution.compute_max_over_replicas(time) - time], [0, 0]]
        sums = [tf.cumsum(tf.pad(each, padding)) for each in statistics.sum_over_batch(x, mask)]
        has_data, mean, variance = self._fit_moments(sums)
        mean, variance = mean[:time], variance[:time]
        mask = tf.ones(tf.shape(x)[:2], tf.bool) if mask is None else mask
        table.add_batch(self.momentum**has_data, rows, mask, mean, variance)
        return self._compute_scale_and_shift(mean, tf.math.rsqrt(variance + self.epsilon))

    def _look_up_scale_and_shift(
        self, table: statistics.TimestepTable, rows: tf.Tensor
    ) -> list[tf.Tensor]:
        """Return each timestep's scale and shift from the moving averages."""
        # A short streaming chunk computes only its own rows; a long input gathers from all rows.
        is_short = 0 < (rows.shape.num_elements() or 0) < statistics.TABLE_SIZE
        mean, scale = table.get_mean_and_scale(
            rows if is_short else tf.range(statistics.TABLE_SIZE),
            self.epsilon,
            default=self._get_pooled_mean_and_scale(),
        )
        return [
            x if is_short else tf.gather(x, rows)
            for x in self._compute_scale_and_shift(mean, scale)
        ]

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        values = {key: store[key] for key in store.keys()}  # noqa: SIM118 (Keras's store is no dict)
        if self.causal and len(values) == _POOLED_WEIGHT_COUNT:
            # A file from before 0.3.0 has no table, and uses its pooled averages until it trains.
            for variable in (self.by_step, self.by_step_batches):
                values[str(len(values))] = tf.zeros(variable.shape, self.dtype).numpy()
        super().load_own_variables(values)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape
