"""Running the search on NumPy, as the generation options specify."""

import os
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from threading import Lock
from typing import NamedTuple, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from keras_topiccells.backend import numpy_namespace as xp
from keras_topiccells.decoding import Item, scoring
from keras_topiccells.decoding.beam import BeamSearch
from keras_topiccells.decoding.sampling import Greedy, Sampling
from keras_topiccells.decoding.search import StepModel, Strategy, create_controls, decode
from keras_topiccells.functional.recurrence import Nest
from keras_topiccells.models.network import StepFunction
from keras_topiccells.models.options import GenerationOptions
from keras_topiccells.text.tokens import END, PAD, START, UNKNOWN, Tokenizer, Vocabulary

_Input = TypeVar("_Input", bound=Hashable)
_Result = TypeVar("_Result")
_BATCH_SIZE = 48  # inputs; the arrays of their beams mostly fit a core's cache
_MAX_THREADS = 4  # more would wait for Python's global lock


class _SingleThreadedBlas:
    """Limits BLAS to one thread while any search runs.

    Its threads spin while they wait for each other, which makes a search's many small matrix
    multiplications several times slower on a busy machine. The limit is global, so it is counted.
    """

    def __init__(self) -> None:
        self._controller, self._lock, self._search_count = ThreadpoolController(), Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._search_count:
                self._limit = self._controller.limit(limits=1, user_api="blas")
            self._search_count += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._search_count -= 1
            if not self._search_count:
                self._limit.restore_original_limits()


_SINGLE_THREADED_BLAS = _SingleThreadedBlas()


class Hypothesis(NamedTuple):
    """One result of a search."""

    ids: list[int]  # without the end token
    score: float
    traces: dict[str, np.ndarray]  # [len(ids) + 1, n] each; one row less if the text is truncated


class Search:
    """The options of one `generate` call, with their words converted to token ids."""

    def __init__(
        self, options: GenerationOptions, tokenizer: Tokenizer, vocabulary: Vocabulary
    ) -> None:
        self.options, self.tokenizer, self.vocabulary = options, tokenizer, vocabulary
        self._rng = np.random.default_rng(options.seed) if options.mode == "sample" else None
        prefix = tokenizer.split(options.prefix)
        if unknown := [word for word in prefix if word not in vocabulary]:
            raise ValueError(f"`prefix` has {unknown[0]!r}, which the model lacks. Reword it.")
        if len(prefix) > options.max_length:
            raise ValueError(
                f"`prefix` has {len(prefix)} tokens, but `max_length` is {options.max_length}. "
                "Shorten `prefix` or raise `max_length`."
            )
        self.prefix_ids = vocabulary.encode(prefix)
        self._banned_phrases = list(filter(None, map(tokenizer.split, options.banned)))
        # A phrase with a word outside the vocabulary cannot be generated.
        encoded = map(vocabulary.encode, self._banned_phrases)
        self._banned_ids = [ids for ids in encoded if UNKNOWN not in ids]
        if not self.allows_ids(self.prefix_ids):
            raise ValueError(f"`prefix` {options.prefix!r} has a word of `banned`. Remove one.")

    def allows_ids(self, ids: Sequence[int]) -> bool:
        """Whether `ids` contains no banned word or phrase."""
        return not _contains_any(list(ids), self._banned_ids)

    def allows_text(self, text: str) -> bool:
        """The same for a text that would be copied."""
        phrases = self._banned_phrases
        return not (phrases and _contains_any(self.tokenizer.split(text), phrases))

    def map_distinct(
        self, function: Callable[[Sequence[_Input]], list[_Result]], inputs: Sequence[_Input]
    ) -> list[_Result]:
        """Apply `function` to batches of `inputs`. Equal inputs share a result unless sampled."""
        distinct = inputs if self._rng else list(dict.fromkeys(inputs))
        batches = [distinct[i : i + _BATCH_SIZE] for i in range(0, len(distinct), _BATCH_SIZE)]
        with _SINGLE_THREADED_BLAS:
            if self._rng or len(batches) < 2:  # samples depend on the order of the batches
                results = list(chain.from_iterable(map(function, batches)))
            else:
                with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
                    results = list(chain.from_iterable(pool.map(function, batches)))
        return results if self._rng else list(map(dict(zip(distinct, results)).__getitem__, inputs))

    def decode_batch(
        self,
        step: StepFunction,
        state: Nest,
        constraints: Sequence[Sequence[Item]],
        count: int,
        beam_width: int,
        min_lengths: Sequence[int] = (),
        max_lengths: Sequence[int] = (),
    ) -> list[list[Hypothesis]]:
        """Return up to `count` hypotheses for each row of `state`, best first.

        Args:
            constraints: the items of each row.
            min_lengths, max_lengths: for each row, in place of those of the options.
        """
        options, model = self.options, StepModel(step, len(self.vocabulary), START, END)
        if phrases := [ids for ids in self._banned_ids if len(ids) > 1]:
            constraints = [[*items, Item(phrases, 0, 0)] for items in constraints]
        controls = create_controls(
            model,
            max_length=np.add(max_lengths or options.max_length, 1),  # these count the end token
            min_length=np.add(min_lengths or options.min_length, 1),
            banned=[PAD, START, UNKNOWN, *(ids[0] for ids in self._banned_ids if len(ids) == 1)],
            no_repeat_ngram=options.no_repeat_ngram,
            repetition_penalty=options.repetition_penalty,
            prefix=self.prefix_ids,
            requirements=constraints if any(constraints) else None,
        )
        result = decode(xp, model, state, self._create_strategy(count, beam_width), controls)
        traces = {}
        if options.trace:
            traces = scoring.score_sequences(
                xp, model, state, result.ids, result.lengths, True
            ).traces
        return [
            [
                Hypothesis(
                    ids[: length - is_finished],
                    score,
                    {name: values[row, rank, :length] for name, values in traces.items()},
                )
                for rank, (ids, length, score, is_finished) in enumerate(zip(*fields))
                if length
            ]
            for row, fields in enumerate(zip(*(array.tolist() for array in result[:4])))
        ]

    def _create_strategy(self, count: int, beam_width: int) -> Strategy:
        options = self.options
        if self._rng:
            seed = int(self._rng.integers(2**62))
            return Sampling(seed, count, options.temperature, options.top_k, options.top_p)
        if options.mode == "greedy" or beam_width == 1:
            return Greedy()
        return BeamSearch(beam_width, count, options.length_penalty)


def score_sequences(
    step: StepFunction,
    state: Nest,
    sequences: Sequence[Sequence[Sequence[int]]],
    vocabulary_size: int,
) -> np.ndarray:
    """Return the log-probabilities, `[rows, n]`, of each row's `sequences` and their end tokens."""
    max_length = max((len(ids) for row in sequences for ids in row), default=0)
    padded = np.full((len(sequences), max(1, *map(len, sequences)), max_length + 1), END, np.int32)
    for row_ids, row in zip(padded, sequences):
        for target, ids in zip(row_ids, row):
            target[: len(ids)] = ids
    model = StepModel(step, vocabulary_size, START, END)
    with _SINGLE_THREADED_BLAS:
        return scoring.score_sequences(xp, model, state, padded).scores


def _contains_any(tokens: list, phrases: Sequence[list]) -> bool:
    return any(tokens[i : i + len(each)] == each for each in phrases for i in range(len(tokens)))
