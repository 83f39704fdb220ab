"""The only module that branches on the generation of Keras."""

import platform
import traceback
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import tensorflow as tf

from keras_topiccells.backend.tensorflow_internals import is_op_determinism_enabled

keras = tf.keras

if keras.backend.backend() != "tensorflow":
    raise ImportError(
        f"keras_topiccells needs Keras's TensorFlow backend, got {keras.backend.backend()!r}. "
        "Set KERAS_BACKEND=tensorflow before Keras is imported."
    )

Layer: TypeAlias = tf.keras.layers.Layer
KERAS_3 = not hasattr(keras.layers, "AbstractRNNCell")

register = keras.utils.register_keras_serializable(package="keras_topiccells")
serialize = keras.utils.serialize_keras_object
deserialize = keras.utils.deserialize_keras_object

# The Keras base class of a recurrent cell.
KerasCell: Any = Layer if KERAS_3 else keras.layers.AbstractRNNCell

# The container type of a recurrent layer's multiple results; `Bidirectional` depends on it.
Results: Any = tuple if KERAS_3 else list

# For `add_weight`: keep the variable in full precision until `read_variable` casts it.
NO_AUTOCAST = {"autocast" if KERAS_3 else "experimental_autocast": False}

# For `add_weight`: average the values that the replicas assign.
REPLICA_MEAN: Any = "mean" if KERAS_3 else tf.VariableAggregation.MEAN


class ExplicitJitOnly:
    """Layer mixin: Keras 3 compiles the enclosing model with XLA only for `jit_compile=True`.

    On a GPU, the default `jit_compile="auto"` would enable XLA, which recompiles for each sequence
    length, ignores dropout seeds and removes assertions. A constant `supports_jit = False` would
    also disable an explicit `jit_compile=True`. Only the call stack distinguishes the two queries.
    """

    @property
    def supports_jit(self) -> bool:
        """False while Keras resolves "auto"; otherwise the assigned value."""
        callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(None))
        return vars(self).get("supports_jit", True) and "_resolve_auto_jit_compile" not in callers

    @supports_jit.setter
    def supports_jit(self, value: bool) -> None:
        vars(self)["supports_jit"] = value


class FunctionConstraint(tf.keras.constraints.Constraint):
    """Any function of a tensor as a `Constraint`, the only type that Keras 3 accepts."""

    def __init__(self, function: Callable[[tf.Tensor], tf.Tensor]) -> None:
        self.function = function

    def __call__(self, weight: tf.Variable) -> tf.Tensor:
        return self.function(tf.convert_to_tensor(weight))


def is_xla_supported() -> bool:
    """Whether XLA is usable: Keras refuses it under op determinism and on Apple GPUs."""
    is_apple_silicon = platform.system() == "Darwin" and "arm" in platform.processor().lower()
    # Keras 2 refuses it on those CPUs too.
    if is_apple_silicon and (not KERAS_3 or tf.config.list_physical_devices("GPU")):
        return False
    return tf.test.is_built_with_xla() and not is_op_determinism_enabled()


def compute_padding_mask(
    values: tf.Tensor, mask_value: float, axis: int | None = None
) -> tf.Tensor:
    """Return `values != mask_value`, reduced by "any" along `axis`. Placeholders are accepted."""
    ops, reduce_any = (keras.ops, keras.ops.any) if KERAS_3 else (tf, tf.reduce_any)
    if values.dtype == "float64":  # Keras 3 would round only `mask_value` to 32 bits
        values = ops.cast(values, "float32")
    mask = ops.not_equal(values, mask_value)
    return mask if axis is None else reduce_any(mask, axis)


def get_empty_states(count: int) -> list[None] | None:
    """Return the `states` of a layer that is not stateful; `Bidirectional` depends on the form."""
    return None if KERAS_3 else [None] * count


def finish_build(layer: Layer) -> None:
    """Mark `layer` as built and, if it is frozen, freeze its sublayers.

    Keras 3 does not freeze them for `trainable=False` in the constructor.
    """
    layer.built = True
    if not layer.trainable:
        for inner in list_sublayers(layer, recursive=True):
            inner.trainable = False


def track_layer_list(owner: Layer, layers: list[Layer]) -> None:
    """Make `tf.train.Checkpoint` find a list of layers, which Keras 3 silently omits."""
    if KERAS_3:
        for index, layer in enumerate(layers):
            owner._track_trackable(layer, f"listed_{index}", overwrite=True)


def is_symbolic(value: object) -> bool:
    """Whether `value` is a placeholder of the Functional API."""
    return type(value).__name__ == "KerasTensor"


def is_variable(value: object) -> bool:
    """Whether `value` is a TensorFlow or Keras variable."""
    return isinstance(value, (tf.Variable, keras.Variable) if KERAS_3 else tf.Variable)


def read_variable(variable: tf.Variable, dtype: tf.DType | str) -> tf.Tensor:
    """Return a variable's value as a tensor of `dtype`."""
    return tf.cast(tf.convert_to_tensor(variable), dtype)


def track_variable(variable: tf.Variable) -> tf.Variable:
    """Return `variable` in a form that a layer lists among its weights, with the same storage."""
    if not KERAS_3 or isinstance(variable, keras.Variable):
        return variable
    # Keras 3 silently skips a raw tf.Variable.
    wrapped = keras.Variable(
        variable, dtype=variable.dtype.name, trainable=variable.trainable, autocast=False
    )
    if wrapped.value is not variable:
        raise TypeError(
            f"Keras {keras.version()} cannot train the tf.Variable {variable.name!r}. "
            "Pass a keras.Variable, or upgrade Keras."
        )
    return wrapped


def list_state_shapes(sizes: Any, batch_size: int | None) -> list[tuple[int | None, ...]]:
    """List the shape of each tensor of a state; `sizes` is a cell's `state_size`."""
    return [(batch_size, *tf.TensorShape(size)) for size in tf.nest.flatten(sizes)]


def get_default_state(cell: Layer, batch_size: int | tf.Tensor, dtype: str) -> Any:
    """Return the default initial state of any Keras cell, nested like its `state_size`."""
    if not hasattr(cell, "get_initial_state"):
        return tf.nest.map_structure(
            lambda size: tf.zeros([batch_size, *tf.TensorShape(size)], dtype), cell.state_size
        )
    if KERAS_3:
        return cell.get_initial_state(batch_size=batch_size)
    return cell.get_initial_state(inputs=None, batch_size=batch_size, dtype=dtype)


def get_stacked_state_structure(cell: Layer, symbolic: bool) -> Any:
    """Return the nesting of one cell's entry in the state that Keras returns for a stack."""
    # On concrete tensors, Keras 3 keeps the one-element list from `get_initial_state`.
    is_listed = KERAS_3 and not symbolic and hasattr(cell, "get_initial_state")
    sizes = cell.state_size
    return [sizes] if is_listed and not tf.nest.is_nested(sizes) else sizes


def list_sublayers(layer: Layer, recursive: bool = False) -> list[Layer]:
    """List the layers inside a layer; neither Keras generation has a public API for it."""
    return list(layer._flatten_layers(include_self=False, recursive=recursive))


@cache
def is_bookkeeping_attribute(name: str) -> bool:
    """Whether Keras maintains this layer attribute itself, with no effect on the outputs."""
    if name in ("_dtype_policy", "_trainable"):
        return False
    if name.startswith("_self_") or name in ("_dropout_mask", "_recurrent_dropout_mask"):
        return True
    return name in vars(Layer(name="reference"))


def count_symbolic_calls(layer: Layer) -> int:
    """Count a layer's calls on the placeholders of Functional models."""
    return len(getattr(layer, "_inbound_nodes", ()))


def shift_call_indices(config: Any, earlier_calls: dict[str, int]) -> Any:
    """Prepare a Functional model's config for layers, by name, that other models have called.

    It refers to a tensor as `[layer name, call index, output index]`. Keras 2
    counts the calls within that model, but Keras 3 counts all calls.
    """
    if not KERAS_3 or not isinstance(config, dict | list | tuple):
        return config
    if isinstance(config, dict):
        return {key: shift_call_indices(value, earlier_calls) for key, value in config.items()}
    if [type(each) for each in config] == [str, int, int]:
        return [config[0], config[1] + earlier_calls.get(config[0], 0), config[2]]
    return type(config)(shift_call_indices(each, earlier_calls) for each in config)
