"""Runs the search for a step function: on NumPy, or in a graph if the state contains tensors."""

import secrets
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from keras_topiccells import checks
from keras_topiccells.backend import numpy_namespace
from keras_topiccells.backend.types import Array, Tree
from keras_topiccells.decoding.arguments import check_state_shapes
from keras_topiccells.decoding.results import Decoded
from keras_topiccells.decoding.search import StepFunction, StepModel

if TYPE_CHECKING:
    from keras_topiccells.decoding.graph import GraphRunner


class BoundModel(NamedTuple):
    """A model together with the validated state of one call."""

    model: StepModel  # for its token ids and vocabulary size
    reference: Array  # an array of the state, for its batch size
    run: Callable[..., Decoded]  # `run(f, *options)` is `f(xp, model, state, *options)`
    create_seed: Callable[[], Array | int]


class StepRunner:
    """The runner of `Decoder.from_step`."""

    def __init__(self, step: StepFunction, start_id: int, end_id: int) -> None:
        if not callable(step):
            raise TypeError(
                f"`step` must be a function `(token_ids, state) -> (logits, state)`, got {step!r}."
            )
        start_id = checks.check_integer("start_id", start_id, minimum=0)
        self._model = StepModel(
            step, 0, start_id, checks.check_integer("end_id", end_id, minimum=0)
        )

    @cached_property
    def graph_runner(self) -> "GraphRunner":
        """The runner for tensors. It imports TensorFlow."""
        from keras_topiccells.decoding.graph import GraphRunner, StepAdapter

        return GraphRunner(StepAdapter(self._model))

    def bind_state(self, state: Tree) -> BoundModel:
        """Validate `state`, and run `step` on its first row to get the vocabulary size."""
        xp, arrays = numpy_namespace, numpy_namespace.flatten_tree(state)
        check_state_shapes(arrays)
        if not all(isinstance(array, np.ndarray) for array in arrays):
            return self.graph_runner.bind_state(state)
        rows = np.arange(len(arrays[0]))[:1]
        outputs = self._model.step(rows + self._model.start_id, xp.take_tree(state, rows))
        model = validate_step_outputs(self._model, outputs, len(rows))
        return BoundModel(
            model,
            arrays[0],
            run=lambda function, *options, **flags: function(xp, model, state, *options, **flags),
            create_seed=lambda: secrets.randbits(62),
        )


def validate_step_outputs(model: StepModel, outputs: object, row_count: int | None) -> StepModel:
    """Return `model` with the vocabulary size of `outputs`, the result of one step."""
    if not (isinstance(outputs, tuple | list) and len(outputs) in (2, 3)):
        raise TypeError(
            "`step` must return `(logits, state)` or `(logits, state, traces)`, "
            f"got {type(outputs).__name__}."
        )
    shape = getattr(outputs[0], "shape", ())
    checks.check_shape("logits", shape, rows=row_count, vocabulary_size=None)
    vocabulary_size = checks.get_static_width("logits", shape)
    checks.check_integer("end_id", model.end_id, minimum=0, maximum=vocabulary_size - 1)
    return model._replace(vocabulary_size=vocabulary_size)
