"""Batches of examples of similar length, which need little padding."""

from collections.abc import Iterator, Sequence

import numpy as np

from keras_topiccells.models.network import Example, stack_features
from keras_topiccells.text.tokens import END, START

Batch = dict[str, np.ndarray]
_BATCHES_PER_POOL = 50  # examples are sorted by length within a pool


def stack_examples(examples: Sequence[Example]) -> Batch:
    """Stack the features, and add "inputs" (start, text) and "targets" (text, end), 0-padded."""
    shape = len(examples), max(len(example.ids) for example in examples) + 1
    inputs, targets = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
    for row, (ids, _) in enumerate(examples):
        inputs[row, : len(ids) + 1] = START, *ids
        targets[row, : len(ids) + 1] = *ids, END
    features = stack_features([example.features for example in examples])
    return {"inputs": inputs, "targets": targets, **features}


def iterate_batches(
    examples: Sequence[Example], batch_size: int, rng: np.random.Generator | None = None
) -> Iterator[Batch]:
    """Yield each example once; in random order if there is an `rng`."""
    lengths = np.array([len(example.ids) for example in examples])
    order = np.arange(len(examples)) if rng is None else rng.permutation(len(examples))
    # Sorting only within pools puts an example in a different batch in each epoch.
    pool_size = batch_size * max(1, min(_BATCHES_PER_POOL, len(examples) // (4 * batch_size)))
    batch_indices = []
    for pool in np.split(order, range(pool_size, len(order), pool_size)):
        sorted_pool = pool[np.argsort(lengths[pool], kind="stable")]
        batch_indices += np.split(sorted_pool, range(batch_size, len(pool), batch_size))
    for index in range(len(batch_indices)) if rng is None else rng.permutation(len(batch_indices)):
        yield stack_examples([examples[i] for i in batch_indices[index]])
