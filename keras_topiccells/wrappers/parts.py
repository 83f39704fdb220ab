"""The parts of `ReadingGate` and `TopicAttention`, which users provide as layers or variables."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import tensorflow as tf

from keras_topiccells.backend import distribution
from keras_topiccells.backend import tensorflow_namespace as xp
from keras_topiccells.backend.compat import (
    FunctionConstraint,
    Layer,
    deserialize,
    is_variable,
    keras,
    read_variable,
    register,
    serialize,
    track_variable,
)
from keras_topiccells.cells import base, standard
from keras_topiccells.functional.recurrence import Nest, Recurrence, get_first_array

#: Parts, each with a function that computes its output. Only regularized parts are evaluated.
PartOutputs = Sequence[tuple[Layer, Callable[..., tf.Tensor]]]


def _wrap_constraint(constraint: Any) -> keras.constraints.Constraint | None:
    is_accepted = constraint is None or isinstance(constraint, keras.constraints.Constraint)
    return constraint if is_accepted else FunctionConstraint(constraint)


@register
class Matrix(Layer):
    """Holds a user's variable, so that it is trained, shared and saved like any layer."""

    def __init__(self, variable: tf.Variable, **kwargs: Any) -> None:
        kwargs.setdefault("trainable", variable.trainable)
        super().__init__(**kwargs)
        self.kernel = track_variable(variable)
        if self.kernel is not variable:
            self.kernel.constraint = _wrap_constraint(variable.constraint)
        self.built = True

    def get_config(self) -> dict[str, Any]:
        constraint = self.kernel.constraint
        if isinstance(constraint, FunctionConstraint):
            constraint = constraint.function
        variable = {
            "shape": list(self.kernel.shape),
            "dtype": tf.as_dtype(self.kernel.dtype).name,
            "regularizer": serialize(getattr(self.kernel, "regularizer", None)),
            "constraint": serialize(constraint),
        }
        return {**super().get_config(), "variable": variable}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        variable = {key: deserialize(value) for key, value in config.pop("variable").items()}
        variable["constraint"] = _wrap_constraint(variable["constraint"])
        return cls(Layer().add_weight(name="kernel", **variable), **config)


# One `Matrix` for each variable, even if several layers receive it. Its `source` keeps the variable
# alive, so the id is valid for as long as the entry exists.
_matrices: "weakref.WeakValueDictionary[int, Matrix]" = weakref.WeakValueDictionary()


def convert_to_part(name: str, part: Layer | tf.Variable, linear: bool) -> Layer:
    """Return a user's part as a layer; with `linear`, accept only an affine transformation."""
    if is_variable(part):
        if (matrix := _matrices.get(id(part))) is None:
            matrix = _matrices[id(part)] = Matrix(part)
            matrix.source = lambda: part
        return matrix
    if not isinstance(part, keras.layers.Layer) or (linear and not is_linear(part)):
        layer = "a Dense layer without activation" if linear else "a Keras layer"
        raise TypeError(
            f"`{name}` must be a variable or {layer}, got {part!r}. "
            "Wrap initial values in tf.Variable(...), or omit it for a default layer."
        )
    return part


def is_linear(part: Layer) -> bool:
    """Whether `part` only applies a kernel and an optional bias."""
    return isinstance(part, Matrix) or (
        type(part) is keras.layers.Dense and part.activation is keras.activations.linear
    )


def is_regularized_dense(part: Layer) -> bool:
    """Whether `part` is a Dense layer with an `activity_regularizer`."""
    return type(part) is keras.layers.Dense and part.activity_regularizer is not None


def defer_quantization(part: Layer) -> None:
    """Make `Model.quantize` skip `part` while it is unbuilt; Keras would raise `ValueError`."""

    def quantize_built_part(*args: Any, **kwargs: Any) -> Any:
        if not part.built:
            raise NotImplementedError(f"Layer {part.name!r} has no weights to quantize.")
        return type(part).quantize(part, *args, **kwargs)

    part.quantize = quantize_built_part


def build_part(name: str, part: Layer, input_size: int, output_size: int, rank: int = 2) -> None:
    """Build a part to map `input_size` to `output_size`, or check that it does."""
    base.build_layer_once(part, (*[None] * (rank - 1), input_size))
    if isinstance(part, Matrix):
        shape = list(part.kernel.shape)
    elif isinstance(part, keras.layers.Dense):  # a quantized `kernel` may be packed or unreadable
        shape = [part.input_spec.axes[-1], part.units]
    else:
        with tf.init_scope():  # a call also builds what the layer creates lazily
            shape = [input_size, part(tf.zeros([*[1] * (rank - 1), input_size])).shape[-1]]
    if shape != [input_size, output_size] and (output_size, shape) != (1, [input_size]):
        raise ValueError(
            f"`{name}` must map width {input_size} to width {output_size}, got shape {shape}. "
            f"Pass one of shape [{input_size}, {output_size}]; to share it, give every wrapper "
            "the same sizes."
        )


def read_part(part: Layer, dtype: tf.DType | str) -> dict[str, tf.Tensor]:
    """Return the "kernel" and any "bias" of a Dense layer or `Matrix`; a vector is one column."""
    weights = standard.read_weights(part, dtype, "bias")
    if getattr(part, "quantization_mode", None) in (None, "float8"):
        kernel = read_variable(part.kernel, dtype)
    else:
        # `kernel` holds integer codes. The output for the identity matrix is the dequantized
        # kernel in every mode, LoRA included.
        identity = tf.eye(part.input_spec.axes[-1], dtype=part.compute_dtype)
        kernel = tf.cast(part.quantized_call(identity), dtype) - weights.get("bias", 0)
    return {"kernel": kernel[:, None] if kernel.shape.rank == 1 else kernel, **weights}


def read_linear_parts(owner: Layer, dtype: tf.DType | str, *names: str) -> dict[str, tf.Tensor]:
    """Return the weights of `owner`'s linear parts among `names`, by path, such as "v/kernel"."""
    return {
        f"{name}/{key}": weight
        for name in names
        if is_linear(getattr(owner, name))
        for key, weight in read_part(getattr(owner, name), dtype).items()
    }


def apply_part(part: Layer, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
    """Apply any part to the last axis, keeping the dtype."""
    if not (is_linear(part) or is_regularized_dense(part)):  # calling the latter would `add_loss`
        return tf.cast(part(inputs, training=training), inputs.dtype)
    output = xp.linear(inputs, **read_part(part, inputs.dtype))
    return output if is_linear(part) else part.activation(output)


def add_activity_losses(
    recurrence: Recurrence,
    cell: Layer,
    step_outputs: PartOutputs,
    initial_outputs: PartOutputs = (),
) -> Recurrence:
    """Return `recurrence`, extended to add the batch mean of the activity losses to `cell.losses`.

    `add_loss` fails inside a loop, so the losses are summed in the carry and added after the loop.
    The functions in `step_outputs` get the arguments of each step. Those in `initial_outputs` are
    called once, without arguments.
    """
    if not any(is_regularized_dense(part) for part, _ in (*step_outputs, *initial_outputs)):
        return recurrence

    def get_final_state(carry: Nest) -> Nest:
        cell.add_loss(distribution.mark_replica(distribution.average_over_batch(carry[1])))
        return recurrence.state(carry[0])

    zeros = tf.zeros([tf.shape(get_first_array(recurrence.carry))[0], 1])
    extended = recurrence.extend_carry(
        _sum_losses(zeros, initial_outputs),
        lambda total, output, arguments: _sum_losses(total, step_outputs, *arguments),
    )
    return replace(extended, state=get_final_state)


def _sum_losses(total: tf.Tensor, outputs: PartOutputs, *arguments: Nest) -> tf.Tensor:
    """Add each example's activity losses to `total`, `[batch, 1]`."""
    for part, compute_output in outputs:
        if is_regularized_dense(part):
            output = tf.cast(compute_output(*arguments), tf.float32)
            total += _regularize_rows(part.activity_regularizer, output)[:, None]
    return total


def _regularize_rows(regularizer: keras.regularizers.Regularizer, output: tf.Tensor) -> tf.Tensor:
    """Return the loss of each example, `[batch]`."""
    if type(regularizer) in (keras.regularizers.L2, keras.regularizers.L1L2):
        # Keras 2 uses `tf.nn.l2_loss`, which vectorizes to a loop that XLA cannot differentiate.
        l1, l2 = float(getattr(regularizer, "l1", 0)), float(regularizer.l2)
        return tf.reduce_sum(
            l1 * tf.abs(output) + l2 * output**2, list(range(1, output.shape.rank))
        )
    return tf.vectorized_map(regularizer, output[:, None])
