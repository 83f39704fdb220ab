"""The network of `ActGenerator`: an SC-LSTM language model, and optionally a backward one."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from keras_topiccells.backend.types import Array, Weights
from keras_topiccells.functional.lstm import create_lstm, create_reading_gate
from keras_topiccells.functional.recurrence import Nest, Recurrence, Traces
from keras_topiccells.models.acts.settings import ActSettings
from keras_topiccells.models.network import Features, Network, StepFunction
from keras_topiccells.models.settings import EMBEDDINGS

_MAX_PROJECTED_VALUES = 2**22  # of an embedding table that is multiplied by the kernels in advance


class _Direction(NamedTuple):
    layers: list[Weights]
    gate: Weights
    output: Weights


class ActNetwork(Network[ActSettings]):
    """Predicts each token from those before it and the action vector, the feature "action".

    ::

        h_t, d_t = SC-LSTM(E[w_t], h_{t-1}, d_{t-1})
        logits   = E (W h_t) + b

    `direction` is "forward", or "backward" for the model of reversed texts. Both share `E`.
    """

    @cached_property
    def _directions(self) -> dict[str, _Direction]:
        get_prefixes = self.settings.architecture.get_layer_prefixes
        return {
            name: _Direction(
                list(map(self.select_weights, get_prefixes(f"{name}/cell/cell/"))),
                self.select_weights(f"{name}/cell/gate/"),
                self.select_weights(f"{name}/"),
            )
            for name in ("forward", "backward")
        }

    @cached_property
    def _output_kernel(self) -> Array:
        return self.xp.transpose_matrix(self.weights[EMBEDDINGS])

    @cached_property
    def _projected_embeddings(self) -> dict[str, list[Array]]:
        """By direction, filled in by `create_step`."""
        return {}

    def embed_tokens(self, token_ids: Array) -> Array:
        vectors = self.xp.take(self.weights[EMBEDDINGS], token_ids, axis=0)
        return self.apply_dropout(vectors * self.settings.architecture.embedding_size**0.5)

    def create_recurrence(self, action: Array, direction: str) -> Recurrence:
        xp, weights = self.xp, self._directions[direction]
        zeros = xp.zeros([xp.shape(action)[0], self.settings.architecture.units], xp.float32)
        layers = [
            create_lstm(xp, each, [zeros, zeros, action], self.fuse_gates)
            for each in weights.layers
        ]
        return create_reading_gate(xp, layers, weights.gate)

    def compute_logits(self, h: Array, direction: str) -> Array:
        weights = self._directions[direction].output
        projected = self.xp.linear(h, weights["projection/kernel"], weights["projection/bias"])
        return self.xp.linear(projected, self._output_kernel, weights["word_bias"])

    def create_step(
        self, features: Features, direction: str = "forward"
    ) -> tuple[StepFunction, Nest]:
        recurrence = self.create_recurrence(features["action"], direction)
        size, tables = len(self.weights[EMBEDDINGS]), self._projected_embeddings.get(direction)
        if (
            not tables
            and size * sum(x.shape[1] for x in recurrence.kernels) < _MAX_PROJECTED_VALUES
        ):
            tables = recurrence.project(self.embed_tokens(np.arange(size)))
            self._projected_embeddings[direction] = tables

        def run_step(token_ids: Array, carry: Nest) -> tuple[Array, Nest, Traces]:
            inputs = (
                [self.xp.take(table, token_ids, axis=0) for table in tables]
                if tables
                else recurrence.project(self.embed_tokens(token_ids))
            )
            h, carry, traces = recurrence.step(
                inputs, carry, recurrence.context, recurrence.weights
            )
            return self.compute_logits(h, direction), carry, traces

        return run_step, recurrence.carry
