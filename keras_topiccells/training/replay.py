"""Generative replay (Shin et al. 2017, arXiv:1705.08690), against forgetting in further training.

A saved generator holds no training texts. Before its weights change, it samples texts for random
inputs, and each epoch mixes a new draw of those into the new rows.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from keras_topiccells.models.corpus import Pair
from keras_topiccells.models.generator import Generator

_POOL_SIZE = 1000
_MIN_REPLAY_COUNT = 120  # in each epoch, at full strength
_MIN_NEW_ROW_RATIO = 0.3  # new rows are repeated up to this many for each replayed pair
# Replay starts, and reaches full strength, when the new rows lack these fractions of the words.
_UNCOVERED_FRACTIONS = 0.02, 0.2


@dataclass(frozen=True)
class Replay:
    """Pairs that the initial model generated, and how many of them each epoch includes."""

    pool: Sequence[Pair] = ()
    count: int = 0

    def mix_pairs(self, pairs: list[Pair], rng: np.random.Generator) -> list[Pair]:
        """Return the pairs of one epoch."""
        if not self.count:
            return pairs
        repeats = max(1, round(_MIN_NEW_ROW_RATIO * self.count / len(pairs)))
        indices = rng.choice(len(self.pool), self.count, replace=False)
        return pairs * repeats + [self.pool[index] for index in indices.tolist()]


def create_replay(
    generator: Generator,
    pairs: Sequence[Pair],
    sample_conditions: Callable[[int, np.random.Generator], list],
    rng: np.random.Generator,
) -> Replay:
    """Sample the pool, unless `pairs` cover the vocabulary, as the original data does.

    Replay would hold back a model whose training on that data is being continued.
    """
    words = {token for token in generator.vocabulary.tokens if token.isalpha()}
    covered = {token for pair in pairs for token in generator.tokenizer.split(str(pair))}
    strength = np.interp(len(words - covered) / max(len(words), 1), _UNCOVERED_FRACTIONS, (0, 1))
    if not (count := round(strength * max(_MIN_REPLAY_COUNT, len(pairs)))):
        return Replay()
    conditions, seed = sample_conditions(_POOL_SIZE, rng), int(rng.integers(2**31))
    with warnings.catch_warnings(action="ignore"):  # about inputs that are not the user's
        results = generator.generate(conditions, errors="keep", mode="sample", seed=seed)
    pool = [
        (condition, result.text)
        for condition, result in zip(conditions, results)
        if result.text and not result.outputs[0].missing
    ]
    return Replay(pool, min(count, len(pool)))
