"""The cells without gates: Elman's, and IndRNN (Li et al. 2018, arXiv:1803.04831)."""

from typing import Any, Self

import tensorflow as tf

from keras_topiccells import checks
from keras_topiccells.backend import tensorflow_namespace as xp
from keras_topiccells.backend.compat import FunctionConstraint, keras, read_variable, register
from keras_topiccells.cells import dropout, standard
from keras_topiccells.functional.recurrence import ArrayFunction, Recurrence
from keras_topiccells.functional.simple import clip_magnitude, create_elman, create_indrnn


@register
class ElmanCell(standard.StandardCell):
    """Elman's recurrent cell, with an optional linear readout.

    ::

        h_t = activation(x_t U + h_{t-1} W + b)
        o_t = h_t V + b_o        if `output_units` is set, else h_t

    The state is `[h]`. Matrices are initialized uniformly within `±1 / sqrt(fan_in)`.

    Args:
        units: the width of `h`.
        output_units: the width of the readout.
        **kwargs: initializers, regularizers, constraints and dropout; see `StandardCell`.

    >>> output, [h] = ElmanCell(4, output_units=2)(tf.ones([3, 5]), [tf.zeros([3, 4])])
    >>> output.shape, h.shape
    (TensorShape([3, 2]), TensorShape([3, 4]))
    """

    plain_arguments = (*standard.StandardCell.plain_arguments, "output_units")

    def __init__(
        self,
        units: int,
        output_units: int | None = None,
        activation: str | ArrayFunction | None = "tanh",
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        for name in ("kernel_initializer", "recurrent_initializer"):
            kwargs.setdefault(name, keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform"))
        super().__init__(units, activation, use_bias, **kwargs)
        self.output_units = checks.check_optional_integer("output_units", output_units)

    @property
    def output_size(self) -> int:
        return self.output_units or self.units

    def build_weights(self, input_size: int) -> None:
        self.kernel = self.add_standard_weight("kernel", (input_size, self.units), "kernel")
        self.recurrent_kernel = self.add_standard_weight(
            "recurrent_kernel", (self.units, self.units), "recurrent"
        )
        self.bias = self.add_standard_weight("bias", (self.units,), "bias")
        if self.output_units:
            self.output_kernel = self.add_standard_weight(
                "output_kernel", (self.units, self.output_units), "kernel"
            )
            self.output_bias = self.add_standard_weight("output_bias", (self.output_units,), "bias")

    def recurrence(self, state: list[tf.Tensor], training: bool) -> Recurrence:
        names = "kernel", "recurrent_kernel", "bias", "output_kernel", "output_bias"
        weights = standard.read_weights(self, self.compute_dtype, *names)
        return dropout.add_dropout(
            create_elman(xp, weights, state, self.activation), self, training
        )


@register
class IndRNNCell(standard.StandardCell):
    """A cell whose units each feed back only to themselves.

    ::

        h_t = activation(x_t W + u * h_{t-1} + b)        recurrent_min <= |u| <= recurrent_max

    A gradient is scaled by `u**T` over `T` steps, so bounds on `u` keep it from exploding or
    vanishing; `for_length` derives them from `T`. The stored `u` is clipped when it is created,
    updated or loaded, and every run clips the value it reads. The state is `[h]`.

    Args:
        units: the width of `h`.
        recurrent_min: the minimum magnitude of `u`.
        recurrent_max: the maximum magnitude of `u`, or None for no limit.
        use_kernel: False omits `W`, for inputs that are already projected to `units`.
        **kwargs: initializers, regularizers, constraints and dropout; see `StandardCell`.
            `u` is initialized uniformly between the bounds. `recurrent_dropout` does not rescale
            the units that it keeps, because that would raise `u` above its bound.

    >>> round(IndRNNCell.for_length(8, 1000).recurrent_max ** 1000, 6)
    2.0
    """

    plain_arguments = (
        *standard.StandardCell.plain_arguments,
        "recurrent_min",
        "recurrent_max",
        "use_kernel",
    )

    def __init__(
        self,
        units: int,
        activation: str | ArrayFunction | None = "relu",
        recurrent_min: float = 0.0,
        recurrent_max: float | None = 1.0,
        use_bias: bool = True,
        use_kernel: bool = True,
        **kwargs: Any,
    ) -> None:
        minimum = checks.check_number("recurrent_min", recurrent_min)
        maximum = (
            None if recurrent_max is None else checks.check_number("recurrent_max", recurrent_max)
        )
        if maximum is not None and minimum > maximum:
            raise ValueError(
                f"`recurrent_min` ({minimum}) is above `recurrent_max` ({maximum}). "
                "Lower `recurrent_min` or raise `recurrent_max`."
            )
        initial_max = max(minimum, 1.0) if maximum is None else maximum
        kwargs.setdefault(
            "recurrent_initializer", keras.initializers.RandomUniform(minimum, initial_max)
        )
        super().__init__(units, activation, use_bias, **kwargs)
        self.recurrent_min, self.recurrent_max = minimum, maximum
        self.use_kernel = bool(use_kernel)

    @classmethod
    def for_length(
        cls,
        units: int,
        length: int,
        magnitude: float = 2.0,
        last_step_only: bool = False,
        **kwargs: Any,
    ) -> Self:
        """Create a cell for sequences of `length` steps; see `get_length_settings`."""
        return cls(units, **{**get_length_settings(length, magnitude, last_step_only), **kwargs})

    def build_weights(self, input_size: int) -> None:
        def initialize_clipped_weights(shape: tuple[int], dtype: str | None = None) -> tf.Tensor:
            return self._clip_weights(self.recurrent_initializer(shape, dtype=dtype))

        if self.use_kernel:
            self.kernel = self.add_standard_weight("kernel", (input_size, self.units), "kernel")
        elif input_size != self.units:
            raise ValueError(
                f"With `use_kernel=False`, `inputs` must have width `units` ({self.units}), got "
                f"width {input_size}. Project them first, or keep the kernel."
            )
        constrain = self.recurrent_constraint or tf.identity  # the user's constraint runs first
        self.recurrent_kernel = self.add_standard_weight(
            "recurrent_kernel",
            (self.units,),
            "recurrent",
            initializer=initialize_clipped_weights,
            constraint=FunctionConstraint(lambda u: self._clip_weights(constrain(u))),
        )
        self.bias = self.add_standard_weight("bias", (self.units,), "bias")

    def _clip_weights(self, u: tf.Tensor) -> tf.Tensor:
        return clip_magnitude(xp, read_variable(u, u.dtype), self.recurrent_min, self.recurrent_max)

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        if self.input_size is not None:
            self.recurrent_kernel.assign(self._clip_weights(self.recurrent_kernel))

    def recurrence(self, state: list[tf.Tensor], training: bool) -> Recurrence:
        u = read_variable(self.recurrent_kernel, self.dtype)
        # A straight-through gradient lets a weight outside the bounds move back inside.
        u = tf.stop_gradient(self._clip_weights(u)) + (u - tf.stop_gradient(u))
        if training and self.recurrent_dropout:
            u *= 1.0 - self.recurrent_dropout  # cancels the mask's rescaling
        weights = {
            **standard.read_weights(self, self.compute_dtype, "kernel"),
            **standard.read_weights(self, self.dtype, "bias"),
            "recurrent_kernel": u,
        }
        return dropout.add_dropout(
            create_indrnn(xp, weights, state, self.activation), self, training
        )


def get_length_settings(length: int, magnitude: float, last_step_only: bool) -> dict[str, Any]:
    """Return the paper's bound and initial range for `u`, as `IndRNNCell` arguments.

    Args:
        length: the number of steps `T`.
        magnitude: the maximum gradient growth over them: `|u| <= magnitude**(1 / T)`.
        last_step_only: initialize `u` above `magnitude**(-1 / T)`, so that every unit retains
            the whole sequence. Use it for a top layer of which only the last output is read.
    """
    magnitude = checks.check_number("magnitude", magnitude, minimum=1)
    maximum = magnitude ** (1 / checks.check_integer("length", length))
    initializer = keras.initializers.RandomUniform(1 / maximum if last_step_only else 0.0, maximum)
    return {"recurrent_max": maximum, "recurrent_initializer": initializer}
