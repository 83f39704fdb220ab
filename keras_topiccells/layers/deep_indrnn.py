"""Deep IndRNN (Li et al. 2019, arXiv:1910.06251): plain, residual and dense stacks."""

from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from keras_topiccells import checks
from keras_topiccells.backend.compat import (
    ExplicitJitOnly,
    Layer,
    keras,
    register,
    track_layer_list,
)
from keras_topiccells.cells import base, configs, dropout, simple
from keras_topiccells.layers import statistics
from keras_topiccells.layers.named import IndRNN
from keras_topiccells.layers.normalization import SequenceNormalization
from keras_topiccells.layers.stateful import StatefulLayer, StateStore
from keras_topiccells.layers.unroll.indexing import apply_mask, gather_timesteps

_MAX_DEPTH = 1000
_DEFAULT_LENGTH = 100  # the longest initial time constant if the sequence length is unknown
_MIN_TIME_CONSTANT = 0.5  # timesteps; such a unit depends almost only on its current input


@register
class DeepIndRNN(ExplicitJitOnly, configs.InternalLayerConfig, StatefulLayer):
    """A stack of IndRNN layers, from `[batch, time, features]` to `units` features.

    With `L` a linear layer, and `B` the recurrence with batch normalization and then dropout::

        plain       B(L(x))                     `depth` times
        residual    x + L(B(L(B(x))))           `depth` times, after one L and before one B
        dense       [x; B(L_g(B(L_4g(x))))]     `depth` times, between two plain layers

    Args:
        units: the width of the output and, except in a dense stack, of all layers.
        depth: as above. A dense stack also accepts the depths of several blocks, such as
            `(8, 6, 4)`; a plain transition layer between two blocks halves the width.
        connection: "plain", "residual" or "dense".
        length: the maximum sequence length. Without it, `|u|` is bounded by 1, which is safe at
            any length, and the input's length at build time affects only the initialization.
        magnitude: the maximum factor by which a gradient may grow over `length` timesteps.
        growth: the growth rate `g`, the width that a dense layer adds; by default `units // 6`.
        batch_norm: whether `B` includes batch normalization.
        causal: make each output independent of later inputs, even in training. `B` then applies
            causal normalization before the recurrence. It defaults to `return_sequences`.
        dropout: the dropout rate of each layer's outputs, with one mask for all timesteps.
        return_sequences: return the output of every timestep, with zeros where masked.
        stateful: start from the previous call's final state, until `reset_state()`.
        use_xla: as in `FusedRNN`. Each recurrence compiles separately, in one or two seconds.
        initialization: "spread" initializes `u` with both signs and log-uniform time constants,
            and the biases randomly. "paper" uses a uniform positive `u` and zero biases.

    >>> DeepIndRNN(8, 2, "residual")(tf.ones([3, 50, 1])).shape
    TensorShape([3, 8])
    """

    plain_arguments = (
        "units",
        "depth",
        "connection",
        "length",
        "magnitude",
        "growth",
        "batch_norm",
        "causal",
        "dropout",
        "return_sequences",
        "stateful",
        "use_xla",
        "initialization",
    )

    def __init__(
        self,
        units: int,
        depth: int | Sequence[int],
        connection: str = "plain",
        length: int | None = None,
        magnitude: float = 2.0,
        growth: int | None = None,
        batch_norm: bool = True,
        causal: bool | None = None,
        dropout: float = 0.0,
        return_sequences: bool = False,
        stateful: bool = False,
        use_xla: bool | None = None,
        initialization: str = "spread",
        **kwargs: Any,
    ) -> None:
        super().__init__(stateful=stateful, **kwargs)
        self.units = checks.check_integer("units", units)
        self.connection = checks.check_choice(
            "connection", connection, ("plain", "residual", "dense")
        )
        if connection == "dense" and isinstance(depth, list | tuple) and depth:
            self.depth: Any = tuple(
                checks.check_integer("depth", n, maximum=_MAX_DEPTH) for n in depth
            )
        else:
            self.depth = checks.check_integer("depth", depth, maximum=_MAX_DEPTH)
        self.length = checks.check_optional_integer("length", length)
        self.magnitude = checks.check_number("magnitude", magnitude, minimum=1)
        if growth is not None and connection != "dense":
            raise ValueError(f'`growth`, {growth!r}, needs connection="dense"; got {connection!r}.')
        self.growth = checks.check_optional_integer("growth", growth)
        self.batch_norm = bool(batch_norm)
        self.causal = bool(return_sequences if causal is None else causal)
        self.dropout = checks.check_number("dropout", dropout, below=1)
        self.return_sequences = bool(return_sequences)
        self.use_xla = checks.check_optional_type("use_xla", use_xla, bool)
        self.initialization = checks.check_choice(
            "initialization", initialization, ("spread", "paper")
        )
        self._has_causal_norm = self.causal and self.batch_norm

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        checks.check_shape("inputs", input_shape, batch=None, time=None, features=None)
        shape = (*tuple(input_shape)[:2], checks.get_static_width("inputs", input_shape))
        self._expected_length = self.length or shape[1]
        self.blocks = [
            _Block(parts, shortcut, dtype=self.dtype_policy)
            for parts, shortcut in self._generate_block_layers()
        ]
        track_layer_list(self, self.blocks)
        _build_layers(self.blocks, shape)
        if self.stateful and self._has_causal_norm:
            self._store = StateStore(1, shape[0], "float32")  # the normalizations' timestep counter
        super().build(input_shape)

    def _generate_block_layers(self) -> Iterator[tuple[list[Layer], str | None]]:
        """Yield the layers and the shortcut of each `_Block`, from bottom to top."""
        width = self.units
        if self.connection == "plain":
            for _ in range(self.depth - 1):
                yield self._create_stage(width), None
        elif self.connection == "residual":
            yield [self._create_linear_layer(width)], None
            for _ in range(self.depth):
                stages = self._create_stage(width, project=False) + self._create_stage(width)
                yield [*stages, self._create_linear_layer(width)], "add"
        else:
            growth = self.growth or max(width // 6, 1)
            for depth in tf.nest.flatten(self.depth):
                yield self._create_stage(width), None
                for _ in range(depth):
                    yield self._create_stage(4 * growth) + self._create_stage(growth), "concat"
                width = (width + depth * growth) // 2
        yield self._create_stage(self.units, self.connection != "residual", is_top=True), None

    def _create_linear_layer(self, width: int) -> keras.layers.Dense:
        return self._create_internal_layer(
            keras.layers.Dense,
            width,
            use_bias=False,
            kernel_initializer=_create_kernel_initializer(),
        )

    def _create_stage(self, width: int, project: bool = True, is_top: bool = False) -> list[Layer]:
        """Return the layers of `B(L(x))`, or of `B(x)` without `project`."""
        dtype = self.dtype_policy
        normalization = [SequenceNormalization(self.causal, dtype=dtype)] if self.batch_norm else []
        recurrence = IndRNN(
            width,
            use_kernel=project and not self._has_causal_norm,
            kernel_initializer=_create_kernel_initializer(),
            return_sequences=True,
            zero_output_for_mask=True,
            stateful=self.stateful,
            use_xla=self.use_xla,
            dtype=dtype,
            **self._get_recurrence_options(last_step_only=is_top and not self.return_sequences),
        )
        dropouts = (
            [keras.layers.SpatialDropout1D(self.dropout, dtype=dtype)] if self.dropout else []
        )
        if self._has_causal_norm:
            return [self._create_linear_layer(width)] * project + [
                *normalization,
                recurrence,
                *dropouts,
            ]
        return [recurrence, *normalization, *dropouts]

    def _get_recurrence_options(self, last_step_only: bool) -> dict[str, Any]:
        """Return the `IndRNN` arguments for the bounds of `u` and for the initializers."""
        length = self._expected_length
        options = (
            simple.get_length_settings(length, self.magnitude, last_step_only) if length else {}
        )
        if not self.length:
            options["recurrent_max"] = 1.0
        if self.initialization == "spread" and not last_step_only:
            options["recurrent_initializer"] = SpreadMemory(length or _DEFAULT_LENGTH)
            if self.batch_norm:  # otherwise nothing rescales the integrated biases
                # Biases of about the magnitude of the projected inputs give each unit a different
                # threshold. A unit with a long time constant also integrates its bias, which
                # encodes the position in the sequence for the layers above.
                options["bias_initializer"] = keras.initializers.RandomUniform(-0.25, 0.25)
        return options

    def call(
        self, inputs: tf.Tensor, mask: tf.Tensor | None = None, training: bool | None = None
    ) -> tf.Tensor:
        checks.check_floating_dtype("inputs", inputs.dtype)
        if mask is not None:
            mask = tf.cast(mask, tf.bool)
            checks.check_shape("mask", mask.shape, batch=inputs.shape[0], time=inputs.shape[1])
        x = apply_mask(inputs, mask)  # a NaN in the padding would reach a kernel's gradient
        table_rows = (
            statistics.compute_table_rows(x, mask, self._store) if self._has_causal_norm else None
        )
        for block in self.blocks:
            x = block(x, mask=mask, training=training, table_rows=table_rows)
        x = apply_mask(x, mask)
        if self.return_sequences:
            return x
        if mask is None:
            # Unlike `x[:, -1]`, this accepts the zero-length batch of an idle replica.
            return tf.reduce_sum(x[:, -1:], axis=1)
        last_index = tf.reduce_max(tf.range(tf.shape(x)[1]) * tf.cast(mask, tf.int32), axis=1)
        return gather_timesteps(x, last_index[:, None])[:, 0]

    @property
    def recurrent_layers(self) -> list[IndRNN]:
        """The `IndRNN` layers, from bottom to top; empty until the layer is built."""
        # Only `build` sets `blocks`: an empty list would consume a deferred checkpoint restoration.
        blocks = getattr(self, "blocks", ())
        return [part for block in blocks for part in block.parts if isinstance(part, IndRNN)]

    @property
    def undecayed_weights(self) -> list[tf.Variable]:
        """The recurrent weights, biases and scales, for `optimizer.exclude_from_weight_decay`."""
        if not self.built:
            raise ValueError(f"{self.name!r} has no weights yet. Call or build it first.")
        return [weight for weight in self.trainable_weights if len(weight.shape) == 1]

    def _list_stores(self) -> list[StateStore]:
        return [layer._store for layer in (*self.recurrent_layers, self) if layer._store]

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*tuple(input_shape)[: 2 if self.return_sequences else 1], self.units)

    def compute_mask(self, inputs: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor | None:
        return mask if self.return_sequences else None


def _build_layers(layers: list[Layer], shape: tuple) -> tuple:
    """Build each layer for the output of the previous one, and return the last output shape."""
    for layer in layers:
        base.build_layer_once(layer, shape)
        shape = tuple(layer.compute_output_shape(shape))
    return shape


class _Block(Layer):
    """A sequence of layers, with an optional "add" or "concat" shortcut from its input.

    The class name, `parts` and the indices in `parts` are weight paths in saved files.
    """

    def __init__(self, parts: list[Layer], shortcut: str | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.parts, self.shortcut = parts, shortcut
        track_layer_list(self, parts)
        self.supports_masking = True

    def build(self, input_shape: tf.TensorShape) -> None:
        shortcut_width = input_shape[-1] if self.shortcut == "concat" else 0
        self.width = _build_layers(self.parts, input_shape)[-1] + shortcut_width

    def call(
        self,
        inputs: tf.Tensor,
        mask: tf.Tensor | None = None,
        training: bool | None = None,
        table_rows: tf.Tensor | None = None,
    ) -> tf.Tensor:
        x = inputs
        for part in self.parts:
            if isinstance(part, IndRNN):
                x = part(x, mask=mask, training=training)
            elif isinstance(part, SequenceNormalization):
                x = part(x, mask=mask, training=training, table_rows=table_rows)
            elif isinstance(part, keras.layers.Dense):
                x = part(x)
            elif training:  # the dropout layer's own mask may be the same on all replicas
                x *= dropout.create_dropout_mask(
                    [tf.shape(x)[0], 1, x.shape[2]], part.rate, x.dtype
                )
        if self.shortcut == "concat":
            return tf.concat([inputs, x], axis=2)
        return inputs + x if self.shortcut == "add" else x

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*input_shape[:2], self.width)


@register
class SpreadMemory(keras.initializers.Initializer):
    """Recurrent weights whose time constants cover all scales up to `length` timesteps.

    ::

        u = +-exp(-1 / tau)        tau log-uniform in [1/2, length], either sign equally likely

    A unit with `u > 0` is a low-pass filter over about `tau` timesteps. A unit with `u < 0` is a
    high-pass filter, which preserves the detail that the others remove.

    >>> u = SpreadMemory(100)((1000,)).numpy()
    >>> bool(-0.9901 < u.min() < -0.98 and 0.98 < u.max() < 0.9901)
    True
    """

    def __init__(self, length: int) -> None:
        self.length = length

    def __call__(self, shape: Sequence[int], dtype: str | None = None) -> tf.Tensor:
        sample = keras.initializers.RandomUniform(-1.0, 1.0)(shape, dtype=dtype)
        tau = _MIN_TIME_CONSTANT * (self.length / _MIN_TIME_CONSTANT) ** tf.abs(sample)
        return tf.sign(sample) * tf.exp(-1 / tau)

    def get_config(self) -> dict[str, int]:
        return {"length": self.length}


def _create_kernel_initializer() -> keras.initializers.Initializer:
    """Return the authors' initializer for input weights: uniform within `sqrt(6 / (65 fan_in))`."""
    return keras.initializers.VarianceScaling(2 / 65, "fan_in", "uniform")
