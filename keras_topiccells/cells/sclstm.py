"""The semantically conditioned LSTM cell (Wen et al. 2015, arXiv:1508.01745)."""

from typing import Any

import tensorflow as tf

from keras_topiccells import checks
from keras_topiccells.backend.compat import keras, register
from keras_topiccells.cells import conditions, standard
from keras_topiccells.functional.recurrence import ArrayFunction, Recurrence


@register
class SCLSTMCell(conditions.ActionConditionedCell, standard.StandardCell):
    """An LSTM whose memory also receives an action vector `d`, the features not yet generated.

    ::

        i, f, o = sigmoid(w_t W_w + h_{t-1} W_h)
        g       = tanh(w_t W_wc + h_{t-1} W_hc)
        c_t     = f * c_{t-1} + i * g + tanh(d_t W_dc)
        h_t     = o * tanh(c_t)

    The state is `[h, c, d]`. The cell does not change `d`; `ActionWrapper` adds the reading
    gate that reduces it.

    Args:
        units: the width of `h` and `c`.
        action_size: the width of `d`.
        use_bias: add biases to i, f, g and o. The paper has none.
        unit_forget_bias: add 1 to the forget gate's initial bias, if there are biases.
        feed_action: also feed `d_t` to i, f, g and o, as the authors' code does.
        **kwargs: initializers, regularizers, constraints and dropout; see `StandardCell`.
            The `kernel_*` arguments also apply to `W_dc`.

    >>> cell = SCLSTMCell(4, action_size=3)
    >>> state = cell.initial_state([[1, 0, 1]])
    >>> keras.layers.RNN(cell)(tf.ones([1, 6, 5]), initial_state=state).shape
    TensorShape([1, 4])
    """

    def __init__(
        self,
        units: int,
        action_size: int,
        activation: str | ArrayFunction | None = "tanh",
        recurrent_activation: str | ArrayFunction | None = "sigmoid",
        use_bias: bool = False,
        unit_forget_bias: bool = True,
        feed_action: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, activation, use_bias, **kwargs)
        self.action_size = checks.check_integer("action_size", action_size)
        self.recurrent_activation = keras.activations.get(recurrent_activation)
        self.unit_forget_bias = bool(unit_forget_bias)
        self.feed_action = bool(feed_action)

    @property
    def state_size(self) -> list[int]:
        return [self.units, self.units, self.action_size]

    def build_weights(self, input_size: int) -> None:
        def initialize_bias(shape: tuple[int], dtype: str | None = None) -> tf.Tensor:
            forget = tf.repeat(tf.constant([0, self.unit_forget_bias, 0, 0], dtype), self.units)
            return self.bias_initializer(shape, dtype=dtype) + forget

        add_weight, gates = self.add_standard_weight, 4 * self.units
        self.kernel = add_weight("kernel", (input_size, gates), "kernel")
        self.recurrent_kernel = add_weight("recurrent_kernel", (self.units, gates), "recurrent")
        self.action_kernel = add_weight("action_kernel", (self.action_size, self.units), "kernel")
        self.bias = add_weight("bias", (gates,), "bias", initializer=initialize_bias)
        if self.feed_action:
            self.action_gate_kernel = add_weight(
                "action_gate_kernel", (self.action_size, gates), "kernel"
            )

    def recurrence(self, state: list[tf.Tensor], training: bool) -> Recurrence:
        return standard.create_lstm_recurrence(self, state, training)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "action_size": self.action_size,
            "recurrent_activation": keras.activations.serialize(self.recurrent_activation),
            "unit_forget_bias": self.unit_forget_bias,
            "feed_action": self.feed_action,
        }
