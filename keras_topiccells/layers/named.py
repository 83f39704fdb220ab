"""Subclasses of `FusedRNN` that create their own cell and take no condition."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Self

import tensorflow as tf

from keras_topiccells import checks
from keras_topiccells.backend.compat import Layer, deserialize, register, serialize
from keras_topiccells.cells import simple
from keras_topiccells.layers.fused import FusedRNN

_LAYER_ARGUMENTS = (
    *FusedRNN.plain_arguments,
    *("name", "dtype", "trainable", "activity_regularizer"),
    *("input_shape", "batch_input_shape", "batch_size"),
)


class NamedRNN(FusedRNN):
    """Takes `FusedRNN`'s arguments, and passes all others to the constructor of its cell.

    The cell is exposed as `.cell`, so that a decoder can share the layer's weights.
    """

    _creates_cell = True
    _construct_cell: Callable[..., Layer]  # (units, **cell options) -> cell

    def __init__(self, units: int, *, cell: Layer = None, **kwargs: Any) -> None:
        options = {name: kwargs.pop(name) for name in list(kwargs) if name not in _LAYER_ARGUMENTS}
        super().__init__(cell, **kwargs)
        self.units = checks.check_integer("units", units)
        # Keras would track the layers in a dict, such as a gate, and save them at a second path.
        self._cell_options = SimpleNamespace(**options)
        if cell is None:  # only `from_config` passes one
            # A cell that depends on the condition's shape only validates the options here.
            cell = self._create_cell()
            self.cell = None if self._max_condition_inputs else cell

    def _create_cell(self, **arguments: Any) -> Layer:
        return self._construct_cell(
            self.units, dtype=self.dtype_policy, **arguments, **vars(self._cell_options)
        )

    def get_config(self) -> dict[str, Any]:
        config = {**super().get_config(), "units": self.units}
        if self.cell is None:
            config["settings"] = {key: serialize(x) for key, x in vars(self._cell_options).items()}
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: dict | None = None) -> Self:
        config = dict(config)
        for name, value in config.pop("settings", {}).items():
            config[name] = deserialize(value, custom_objects=custom_objects)
        return super().from_config(config, custom_objects)


@register
class ElmanRNN(NamedRNN):
    """`ElmanCell` over sequences; it takes the arguments of that cell and of `FusedRNN`.

    Args:
        bptt_steps: the number of valid timesteps that each output's gradient propagates through,
            including its own. None is full backpropagation. The outputs do not depend on it.

    >>> ElmanRNN(4, output_units=2, return_sequences=True)(tf.ones([3, 7, 5])).shape
    TensorShape([3, 7, 2])
    """

    plain_arguments = (*FusedRNN.plain_arguments, "bptt_steps")
    _construct_cell = simple.ElmanCell

    def __init__(
        self,
        units: int,
        output_units: int | None = None,
        bptt_steps: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, output_units=output_units, **kwargs)
        self.bptt_steps = checks.check_optional_integer(
            "bptt_steps", bptt_steps, maximum=tf.int32.max
        )


@register
class IndRNN(NamedRNN):
    """`IndRNNCell` over sequences; it takes the arguments of that cell and of `FusedRNN`.

    >>> IndRNN.for_length(4, 1000)(tf.ones([3, 7, 5])).shape
    TensorShape([3, 4])
    """

    _construct_cell = simple.IndRNNCell

    def __init__(
        self, units: int, activation: str | Callable | None = "relu", **kwargs: Any
    ) -> None:
        super().__init__(units, activation=activation, **kwargs)

    @classmethod
    def for_length(cls, units: int, length: int, magnitude: float = 2.0, **kwargs: Any) -> Self:
        """Create a layer whose recurrent weights are bounded for sequences of `length` timesteps.

        Without `return_sequences`, every unit is initialized to retain the whole sequence.
        """
        last_step_only = not kwargs.get("return_sequences", False)
        return cls(
            units, **{**simple.get_length_settings(length, magnitude, last_step_only), **kwargs}
        )
