"""The state that a stateful layer keeps between calls."""

from typing import Any

import tensorflow as tf

from keras_topiccells.backend.assertions import assert_condition
from keras_topiccells.backend.layer_hooks import HookedLayer
from keras_topiccells.cells.configs import ArgumentConfig
from keras_topiccells.functional.recurrence import Nest


def _check_single_replica() -> None:
    # A strategy shards each batch independently, so a sequence may move to another replica.
    count = tf.distribute.get_strategy().num_replicas_in_sync
    if count > 1:
        raise ValueError(
            f"`stateful=True` needs one replica, but this strategy has {count}. Use "
            "`return_state=True`, and pass that state as the next call's `initial_state`."
        )


class StateStore:
    """The variables that hold the previous call's final state.

    After a reset the variables are zeros, but the next call starts from its initial state unless
    they have been assigned: zeros are not a valid initial coverage or action vector.
    """

    def __init__(self, sizes: Nest, batch_size: int | None, dtype: str) -> None:
        _check_single_replica()
        if batch_size is None:
            raise ValueError(
                "`stateful=True` needs a fixed batch size, got None. "
                "Set it with keras.Input(..., batch_size=...)."
            )
        self.batch_size = batch_size
        with tf.init_scope():
            self.variables = [
                tf.Variable(tf.zeros([batch_size, *tf.TensorShape(size)], dtype), trainable=False)
                for size in tf.nest.flatten(sizes)
            ]
            self.is_written = tf.Variable(False, trainable=False)

    def assert_batch_size(self, inputs: tf.Tensor) -> tf.Tensor:
        """Return `inputs`, after a static and a runtime check of their batch size."""
        _check_single_replica()
        rule = (
            f"This stateful layer stores the state of {self.batch_size} sequences. Use that batch "
            "size in every batch, including the last, or use `stateful=False`. For the batch size "
            "of `inputs`"
        )
        if inputs.shape[0] not in (None, self.batch_size):
            raise ValueError(f"{rule}, got {inputs.shape[0]}.")
        size = tf.shape(inputs)[0]
        return assert_condition(size == self.batch_size, rule, inputs, shown=size)

    def has_state(self) -> tf.Tensor:
        """Return whether a state has been stored or assigned since the last reset."""
        # A user's `variable.assign` does not set `is_written`.
        return tf.reduce_any([self.is_written, *(tf.reduce_any(x != 0) for x in self.variables)])

    def read_state(self, default: list[tf.Tensor]) -> list[tf.Tensor]:
        """Return the stored state, or else `default`. An empty `default` asserts that it exists."""
        has_state = self.has_state()
        if not default:
            rule = "A stateful layer with a condition needs `initial_state` at its first call"
            return [assert_condition(has_state, rule, x, shown="none") for x in self.variables]
        return [
            tf.where(has_state, tf.stop_gradient(variable), tf.cast(part, variable.dtype))
            for variable, part in zip(self.variables, default)
        ]

    def write_state(self, state: list[tf.Tensor]) -> None:
        """Store `state` for the next call."""
        for variable, part in zip(self.variables, state):
            variable.assign(tf.cast(part, variable.dtype))
        self.is_written.assign(True)


class StatefulLayer(ArgumentConfig, HookedLayer):
    """A layer with the `states` and the reset methods of a Keras RNN."""

    _store: StateStore | None = None  # set by `build` if the layer is stateful

    def __init__(self, stateful: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stateful = bool(stateful)
        self.supports_masking = True

    def _list_stores(self) -> list[StateStore]:
        """List the stores that `states` consists of."""
        return [self._store] if self._store else []

    def _list_export_variables(self) -> list[tf.Variable]:
        return [*self._store.variables, self._store.is_written] if self._store else []

    @property
    def states(self) -> Nest:
        """The state variables of a stateful layer. Assignment calls `reset_states`."""
        return [x for store in self._list_stores() for x in store.variables] or None

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "states":  # with a property setter, Keras would track variables as weights
            self.reset_states(value)
        else:
            super().__setattr__(name, value)

    def reset_state(self) -> None:
        """Discard the stored state, so that the next call starts from its initial state."""
        for store in self._list_stores():
            for variable in (*store.variables, store.is_written):
                variable.assign(tf.zeros_like(variable))

    def reset_states(self, states: Nest = None) -> None:
        """Make the next call start from `states`. With None, this equals `reset_state`."""
        if states is None:
            return self.reset_state()
        if not (stores := self._list_stores()):
            raise ValueError(
                "Only a built layer with `stateful=True` has `states` to set. Build it first, or "
                "pass `initial_state` to the call."
            )
        expected = [tuple(x.shape) for store in stores for x in store.variables]
        values = [tf.convert_to_tensor(each) for each in tf.nest.flatten(states)]
        if (shapes := [tuple(each.shape) for each in values]) != expected:
            raise ValueError(f"`states` must be arrays with shapes {expected}, got {shapes}.")
        for store in stores:
            store.write_state([values.pop(0) for _ in store.variables])
