"""What the generators' networks have in common."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from keras_topiccells.backend import numpy_namespace
from keras_topiccells.backend.types import Array, Namespace, Weights
from keras_topiccells.functional.recurrence import Nest, Traces
from keras_topiccells.models.settings import Settings

Features = dict[str, np.ndarray]  # a condition as arrays, of the same shapes for all examples
StepFunction = Callable[[Array, Nest], tuple[Array, Nest, Traces]]
SettingsType = TypeVar("SettingsType", bound=Settings)


class Example(NamedTuple):
    """A text's token ids, without the start and end tokens, and its condition."""

    ids: Sequence[int]
    features: Features


def stack_features(features: Sequence[Features]) -> Features:
    """Add the batch axis."""
    return {name: np.array([each[name] for each in features]) for name in features[0]}


class Network(Generic[SettingsType]):
    """A conditioned language model, as functions of its weights on an array namespace.

    A generator's network runs on NumPy. Training creates one on TensorFlow for each traced step.

    Args:
        weights: by the names of `settings.get_weight_shapes`.
        apply_dropout: the identity except in training.
        fuse_gates: see `functional.lstm.create_lstm`.
    """

    def __init__(
        self,
        settings: SettingsType,
        weights: Weights,
        xp: Namespace = numpy_namespace,
        apply_dropout: Callable[[Array], Array] = lambda values: values,
        fuse_gates: Callable[[], bool] | None = None,
    ) -> None:
        self.settings, self.weights, self.xp = settings, weights, xp
        self.apply_dropout, self.fuse_gates = apply_dropout, fuse_gates

    def __reduce__(self) -> tuple:
        return type(self), (self.settings, self.weights)  # a module cannot be pickled

    def create_step(self, features: Features) -> tuple[StepFunction, Nest]:
        """Return `step(token_ids, state) -> (logits, state, traces)` and its initial state."""
        raise NotImplementedError

    def select_weights(self, prefix: str) -> Weights:
        """Return the weights whose names start with `prefix`, by the rest of their names."""
        names = [name for name in self.weights if name.startswith(prefix)]
        return {name.removeprefix(prefix): self.weights[name] for name in names}

    def apply_dense(self, name: str, inputs: Array) -> Array:
        weights = self.weights
        return self.xp.linear(inputs, weights[f"{name}/kernel"], weights.get(f"{name}/bias"))
