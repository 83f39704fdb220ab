"""Initial states that hold a condition, from tensors or from the Functional API's placeholders."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf

from keras_topiccells import checks
from keras_topiccells.backend.compat import Layer, get_default_state, is_symbolic, register
from keras_topiccells.cells.base import FusableCell, check_state
from keras_topiccells.functional.recurrence import Nest


def convert_to_tensor(value: Any) -> tf.Tensor:
    """Convert a list, array or variable. A tensor or placeholder is unchanged, with its mask."""
    is_tensor = is_symbolic(value) or isinstance(value, tf.Tensor)
    return value if is_tensor else tf.convert_to_tensor(value)


class StateLayer(Layer):
    """A layer without weights that creates tensors of a state.

    It stores only `sizes`. If it stored the cell, a saved model would contain that cell twice.
    """

    def __init__(self, sizes: list[int], **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.sizes = tuple(sizes)

    def compute_mask(self, inputs: Nest, mask: Nest = None) -> None:
        return None

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "sizes": list(self.sizes)}


@register
class ZeroState(StateLayer):
    """Returns `[batch, size]` zeros for each of `sizes`, with the batch size of its input."""

    def call(self, inputs: tf.Tensor) -> list[tf.Tensor]:
        return [tf.zeros([tf.shape(inputs)[0], size], self.compute_dtype) for size in self.sizes]


@register
class ActionState(StateLayer):
    """Casts the action vector to the cell's dtype."""

    def call(self, action: tf.Tensor) -> tf.Tensor:
        return tf.cast(action, self.compute_dtype)


def create_inner_state(
    cell: Layer, inner_state: Nest, condition: tf.Tensor, dtype: str
) -> list[tf.Tensor]:
    """Return `inner_state` flattened, or `cell`'s default state for the batch of `condition`."""
    if inner_state is not None:
        state = [convert_to_tensor(value) for value in tf.nest.flatten(inner_state)]
        check_state("inner_state", state, cell, condition.shape[0])
        return [tensor if is_symbolic(tensor) else tf.cast(tensor, dtype) for tensor in state]
    if not is_symbolic(condition):
        return tf.nest.flatten(get_default_state(cell, tf.shape(condition)[0], dtype))
    if any(np.any(tensor) for tensor in tf.nest.flatten(get_default_state(cell, 1, dtype))):
        raise ValueError(
            f"The default state of {type(cell).__name__} is not zero, so a Functional model "
            "cannot create it. Pass `inner_state=`."
        )
    return list(ZeroState(tf.nest.flatten(cell.state_size), dtype=dtype)(condition))


class ActionConditionedCell(FusableCell):
    """A cell whose state is `h` and `c` for each layer, followed by the action vector."""

    condition_hint = "`cell.initial_state(action)`"

    def initial_state(self, action: Any, inner_state: Nest = None) -> list[tf.Tensor]:
        """Return the state for `action`, `[batch, action_size]`.

        `inner_state` is `[h, c]` for each layer, such as an encoder's final state.
        """
        (*sizes, action_size), dtype = self.state_size, self.compute_dtype
        action = convert_to_tensor(action)
        checks.check_shape("action", action.shape, batch=None, action_size=action_size)
        memory = create_inner_state(SimpleNamespace(state_size=sizes), inner_state, action, dtype)
        return [*memory, ActionState([action_size], dtype=dtype)(action)]

    def read_state(self, state: Nest) -> dict[str, tf.Tensor]:
        """Return the top layer's "h" and "c", and the "action" vector."""
        return dict(zip(("h", "c", "action"), state[-3:]))
