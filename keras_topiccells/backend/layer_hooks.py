"""The private hooks and attributes of Keras and TensorFlow that the layers depend on.

tests/layers/test_layer_hooks.py fails if a release changes one of them.
"""

from typing import Any

import tensorflow as tf

from keras_topiccells.backend import compat, distribution

HAS_TRACKABLE_HOOK = hasattr(compat.Layer, "_trackable_children")


class ReplicaLayer(compat.Layer):
    """A layer whose `losses` are those of the current replica."""

    def _get_own_losses(self) -> list[tf.Tensor]:
        # Only Keras 3 calls this. It keeps one list of losses for all replicas of a process.
        return distribution.filter_replica_tensors(super()._get_own_losses())


class HookedLayer(ReplicaLayer):
    """A layer with variables that only a SavedModel stores.

    Those variables are not weights. A SavedModel must track every variable that its graphs use,
    but a checkpoint that held the state of a stateful layer would depend on the batch size.
    """

    def _list_export_variables(self) -> list[tf.Variable]:
        raise NotImplementedError

    def build(self, input_shape: Any) -> None:
        """Finish building; a subclass calls this after it has created its variables."""
        if not HAS_TRACKABLE_HOOK:  # with this public fallback, checkpoints store them too
            self.export_variables = tf.train.Checkpoint(items=self._list_export_variables())
        compat.finish_build(self)
        super().build(input_shape)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        variables = self._list_export_variables() if save_type == "savedmodel" else []
        children = {f"own_{index}": variable for index, variable in enumerate(variables)}
        return {**super()._trackable_children(save_type, **kwargs), **children}


def get_implicit_mask(tensor: tf.Tensor) -> tf.Tensor | None:
    """Return the mask that a Keras layer attached to its output `tensor`, or None.

    A caller that passes None on as `mask=` falls back to Keras 3's own mask propagation.
    """
    return getattr(tensor, "_keras_mask", None)
