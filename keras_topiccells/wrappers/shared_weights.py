"""The weights of the reading gate and of topic attention, which several wrappers may share."""

from typing import Any

import tensorflow as tf

from keras_topiccells import checks
from keras_topiccells.backend.compat import Layer, finish_build, keras, register
from keras_topiccells.cells.configs import NestedLayerConfig
from keras_topiccells.wrappers.parts import build_part, convert_to_part, defer_quantization


class _PartOwner(NestedLayerConfig, Layer):
    """A layer that only holds the parts named in `layer_arguments`."""

    def _create_part(
        self,
        name: str,
        provided: Layer | tf.Variable | None,
        width: int,
        linear: bool = True,
        bias: float | None = None,
    ) -> Layer:
        """Return the `provided` part as a layer, or by default a Dense layer of this `width`."""
        if provided is not None:
            return convert_to_part(name, provided, linear)
        return keras.layers.Dense(
            width,
            use_bias=bias is not None,
            bias_initializer=keras.initializers.Constant(bias or 0.0),
            dtype=self.dtype_policy,
            name=name,
        )


@register
class ReadingGate(_PartOwner):
    """Holds `W_wr` and `W_hr`, for any number of `ActionWrapper`s to share.

    Args:
        action_size: the width of the action vector.
        w_wr: your own `[input_size, action_size]` variable, or a Dense layer without activation.
        w_hr: likewise, `[units, action_size]`. For a stack its rows are those of each layer in
            order, from the bottom up.
        bias: the initial value of a gate bias. The paper has none; with 3, the gate is initially
            near 1, so that features persist until the model learns when to reduce them.
        held: the first `held` features are never reduced, as the authors' code treats the act
            type. The matrices then have `action_size - held` columns.
        feed_action: also feed `d_{t-1}` to the gate, through `W_dr`, as the authors' code does.

    >>> gate = ReadingGate(3, w_hr=keras.layers.Dense(3, use_bias=False))
    >>> gate.build_parts(input_size=5, units=4)
    >>> [tuple(weight.shape) for weight in gate.trainable_weights]
    [(5, 3), (4, 3)]
    """

    layer_arguments = ("w_wr", "w_hr", "w_dr")
    plain_arguments = ("action_size", "held", "feed_action")

    def __init__(
        self,
        action_size: int,
        w_wr: Layer | tf.Variable | None = None,
        w_hr: Layer | tf.Variable | None = None,
        *,
        bias: float | None = None,
        held: int = 0,
        feed_action: bool = False,
        **kwargs: Any,
    ) -> None:
        w_dr = kwargs.pop("w_dr", None)  # from a config, which records quantization and LoRA
        super().__init__(**kwargs)
        self.action_size = checks.check_integer("action_size", action_size)
        self.held = checks.check_integer("held", held, minimum=0, maximum=self.action_size - 1)
        self.feed_action = bool(feed_action)
        if bias is not None and w_wr is not None:
            raise ValueError(
                f"`bias` ({bias}) applies only to the default `w_wr`. With your own `w_wr`, "
                "omit `bias` and pass a Dense layer that has a bias."
            )
        if bias is not None:
            bias = checks.check_number("bias", bias, minimum=-100, below=100)
        width = self.action_size - self.held
        self.w_wr = self._create_part("w_wr", w_wr, width, bias=bias)
        self.w_hr = self._create_part("w_hr", w_hr, width)
        self.w_dr = self._create_part("w_dr", w_dr, width) if self.feed_action else None

    def build_parts(self, input_size: int, units: int) -> None:
        """Create the weights for these widths, or check that the existing ones match."""
        width = self.action_size - self.held
        build_part("w_wr", self.w_wr, input_size, width)
        build_part("w_hr", self.w_hr, units, width)
        if self.feed_action:
            build_part("w_dr", self.w_dr, self.action_size, width)
        finish_build(self)


@register
class TopicAttention(_PartOwner):
    """Holds `W`, `U`, `v` and `U_f`, for any number of topic wrappers to share.

    Args:
        units: the width of the projected query and topics.
        query_layer: your own `W`: any layer that outputs `units` features, or a
            `[hidden_size, units]` variable.
        memory_layer: your own `U`, likewise, for inputs of width `topic_size`.
        v: your own `[units]` or `[units, 1]` variable, or `Dense(1)` without activation.
        u_f: likewise, of length `2 * topic_size`. Only `MTAWrapper` uses it.

    >>> attention = TopicAttention(4, memory_layer=keras.layers.Dense(4))  # adds a bias
    >>> attention.build_parts(query_size=6, topic_size=3, coverage=True)
    >>> [tuple(weight.shape) for weight in attention.trainable_weights]
    [(6, 4), (3, 4), (4,), (4, 1), (6, 1)]
    """

    layer_arguments = ("query_layer", "memory_layer", "v", "u_f")
    plain_arguments = ("units",)

    def __init__(
        self,
        units: int,
        query_layer: Layer | tf.Variable | None = None,
        memory_layer: Layer | tf.Variable | None = None,
        v: Layer | tf.Variable | None = None,
        u_f: Layer | tf.Variable | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = checks.check_integer("units", units)
        self.query_layer = self._create_part("query_layer", query_layer, self.units, linear=False)
        self.memory_layer = self._create_part(
            "memory_layer", memory_layer, self.units, linear=False
        )
        self.v = self._create_part("v", v, 1)
        self.u_f = self._create_part("u_f", u_f, 1)

    def build_parts(self, query_size: int, topic_size: int, coverage: bool) -> None:
        """Create the weights for these widths, or check that the existing ones match."""
        build_part("query_layer", self.query_layer, query_size, self.units)
        build_part("memory_layer", self.memory_layer, topic_size, self.units, rank=3)
        build_part("v", self.v, self.units, 1)
        if coverage:
            build_part("u_f", self.u_f, 2 * topic_size, 1)
        elif not self.u_f.built:
            defer_quantization(self.u_f)
        finish_build(self)
