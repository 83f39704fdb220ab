"""The arguments and weights that cells have in common with `keras.layers.LSTMCell`."""

from typing import Any

import tensorflow as tf

from keras_topiccells import checks
from keras_topiccells.backend import tensorflow_namespace as xp
from keras_topiccells.backend.compat import Layer, keras, read_variable
from keras_topiccells.backend.trace_context import is_inside_xla
from keras_topiccells.cells import base, configs, dropout
from keras_topiccells.functional.lstm import create_lstm
from keras_topiccells.functional.recurrence import ArrayFunction, Recurrence

_SETTING_MODULES = {
    "initializer": keras.initializers,
    "regularizer": keras.regularizers,
    "constraint": keras.constraints,
}
# Each of these arguments, such as "bias_constraint", with the Keras module that resolves it.
_SETTINGS = {
    f"{role}_{kind}": module
    for role in ("kernel", "recurrent", "bias")
    for kind, module in _SETTING_MODULES.items()
}
_DEFAULT_SETTINGS = {
    "kernel_initializer": "glorot_uniform",
    "recurrent_initializer": "orthogonal",
    "bias_initializer": "zeros",
}


class StandardCell(configs.ArgumentConfig, base.FusableCell):
    """A cell with `kernel`, `recurrent_kernel` and `bias`, configured like Keras's `LSTMCell`.

    It takes `kernel_initializer`, `kernel_regularizer` and `kernel_constraint`, and likewise
    `recurrent_*` and `bias_*`, with the defaults of that cell.

    `dropout` applies to the inputs and `recurrent_dropout` to the previous hidden vector.
    `FusedRNN` keeps one mask for a whole sequence. Other RNN layers do not signal the start of a
    sequence, so in them each step draws a new mask.
    """

    plain_arguments: tuple[str, ...] = ("units", "use_bias", "dropout", "recurrent_dropout", "seed")

    def __init__(
        self,
        units: int,
        activation: str | ArrayFunction | None,
        use_bias: bool,
        *,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        settings = {name: kwargs.pop(name, _DEFAULT_SETTINGS.get(name)) for name in _SETTINGS}
        super().__init__(**kwargs)
        self.units = checks.check_integer("units", units)
        self.activation = keras.activations.get(activation)
        self.use_bias = bool(use_bias)
        for name, module in _SETTINGS.items():
            setattr(self, name, module.get(settings[name]))
        self.dropout = checks.check_number("dropout", dropout, below=1)
        self.recurrent_dropout = checks.check_number(
            "recurrent_dropout", recurrent_dropout, below=1
        )
        self.seed = checks.check_optional_integer("seed", seed, minimum=0)

    @property
    def state_size(self) -> list[int]:
        return [self.units]

    def add_standard_weight(
        self, name: str, shape: tuple[int, ...], role: str, **overrides: Any
    ) -> tf.Variable:
        """Add a weight with the settings of `role`: "kernel", "recurrent" or "bias".

        Without `use_bias`, a bias is None.
        """
        if role == "bias" and not self.use_bias:
            return None
        settings = {kind: getattr(self, f"{role}_{kind}") for kind in _SETTING_MODULES}
        initializer = settings["initializer"]
        if role == "kernel" and hasattr(initializer, "seed"):
            # An initializer instance repeats its values, and several matrices have this role.
            settings["initializer"] = type(initializer).from_config(initializer.get_config())
        return self.add_weight(name=name, shape=shape, **{**settings, **overrides})

    def get_config(self) -> dict[str, Any]:
        settings = {
            name: None if getattr(self, name) is None else module.serialize(getattr(self, name))
            for name, module in _SETTINGS.items()
        }
        return {
            **super().get_config(),
            **settings,
            "activation": keras.activations.serialize(self.activation),
        }


def read_weights(cell: Layer, dtype: tf.DType | str, *names: str) -> dict[str, tf.Tensor]:
    """Return the values in `dtype` of those weights among `names` that `cell` has."""
    variables = {name: getattr(cell, name, None) for name in names}
    return {
        name: read_variable(each, dtype) for name, each in variables.items() if each is not None
    }


def create_lstm_recurrence(cell: Layer, state: list[tf.Tensor], training: bool) -> Recurrence:
    """Return the recurrence of a `keras.layers.LSTMCell` or an `SCLSTMCell`."""
    names = "kernel", "recurrent_kernel", "bias", "action_kernel", "action_gate_kernel"
    weights = read_weights(cell, cell.compute_dtype, *names)
    lstm = create_lstm(
        xp, weights, state, is_inside_xla, cell.activation, cell.recurrent_activation
    )
    return dropout.add_dropout(lstm, cell, training)
