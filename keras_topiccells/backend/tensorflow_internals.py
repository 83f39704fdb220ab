"""The private TensorFlow APIs that the package uses, each with a fallback for its removal."""

from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter

import tensorflow as tf


def get_enclosing_xla_context() -> object:
    """Return the XLA context of the current graph, or None.

    TensorFlow has no public equivalent. If this API is removed, callers build the default graph.
    """
    with suppress(AttributeError):
        return attrgetter("__internal__.get_enclosing_xla_context")(tf)()
    return None


def is_op_determinism_enabled() -> bool:
    """Whether `tf.config.experimental.enable_op_determinism` was called; False as the fallback."""
    with suppress(ImportError):
        from tensorflow.python.framework.config import is_op_determinism_enabled

        return is_op_determinism_enabled()
    return False


def create_eager_caller(
    function: tf.types.experimental.ConcreteFunction, executor_type: str
) -> Callable[..., list[tf.Tensor]]:
    """Return a callable that runs `function` eagerly on flat tensors, and returns flat tensors.

    It runs the function as a single operation. The public call, which is the fallback, adds about
    a tenth to the time of a short search.
    """

    def call_with_public_api(*tensors: tf.Tensor) -> list[tf.Tensor]:
        with tf.experimental.function_executor_type(executor_type):
            return [x for x in tf.nest.flatten(function(*tensors)) if x is not None]

    try:
        from tensorflow.python.eager.context import context as get_context
        from tensorflow.python.eager.execute import execute

        get_config = attrgetter("function_call_options.config_proto_serialized")
        get_config(get_context())
    except (ImportError, AttributeError):
        return call_with_public_api
    name, output_count = function.name.decode(), len(function.outputs)

    def call_as_operation(*tensors: tf.Tensor) -> list[tf.Tensor]:
        context, inputs = get_context(), [*tensors, *function.captured_inputs]
        attributes = "executor_type", executor_type, "config_proto", get_config(context)
        return execute(name, output_count, inputs, attributes, context)

    return call_as_operation
