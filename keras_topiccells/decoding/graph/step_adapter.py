"""Adapts a step function on tensors to the graph runner."""

import tensorflow as tf

from keras_topiccells.backend import tensorflow_namespace as xp
from keras_topiccells.backend.types import Tree
from keras_topiccells.decoding.graph.tracing import trace_function
from keras_topiccells.decoding.search import StepModel
from keras_topiccells.decoding.step_runner import validate_step_outputs
from keras_topiccells.functional.recurrence import Nest


class StepAdapter:
    """A step function whose state is any nest of tensors."""

    default_signature = None

    def __init__(self, model: StepModel) -> None:
        self._model = model
        self.components = (model.step,)

    def get_structure_key(self, state: Tree) -> str:
        """Return a value that differs between the state structures that need different graphs."""
        return repr(xp.map_tree(lambda _: 0, state))

    def build(self, state: Tree) -> tuple[StepModel, Tree]:
        """Return the model with its vocabulary size, and the specs of all states after `state`.

        An axis whose size a step changes, as in a key-value cache, has no static size in the specs.
        """

        def relax_spec(spec: tf.TensorSpec, result: tf.Tensor) -> tf.TensorSpec:
            if result.dtype != spec.dtype or result.shape.rank not in (None, spec.shape.rank):
                raise ValueError(
                    f"`step` must keep the dtype and rank of each state tensor, got {result} for "
                    f"{spec}."
                )
            if result.shape.rank is None:
                return spec
            return tf.TensorSpec(
                spec.shape.most_specific_compatible_shape(result.shape), spec.dtype
            )

        specs = xp.map_tree(lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), state)
        while True:
            step = trace_function(self._model.step, tf.TensorSpec([None], tf.int32), specs)
            model = validate_step_outputs(self._model, step.structured_outputs, None)
            results, leaves = map(xp.flatten_tree, (step.structured_outputs[1], specs))
            if len(results) != len(leaves):
                raise ValueError(
                    f"`step` must return a state of {len(leaves)} tensors, got {len(results)}."
                )
            if (relaxed := list(map(relax_spec, leaves, results))) == leaves:
                return model, specs
            specs = xp.unflatten_tree(specs, relaxed)

    def create_search_model(
        self, model: StepModel, state: Tree, expected_row_count: tf.Tensor
    ) -> tuple[StepModel, Tree]:
        """Return the model and the state for a search from `state`."""

        def run_step(token_ids: tf.Tensor, tensors: Nest) -> tuple:
            logits, next_state, *traces = model.step(token_ids, xp.unflatten_tree(state, tensors))
            return logits, xp.flatten_tree(next_state), *traces

        return model._replace(step=run_step), xp.flatten_tree(state)

    def run_step(self, token_ids: tf.Tensor, state: Tree) -> tuple:
        """Return the logits and the next state."""
        return self._model.step(token_ids, state)[:2]
