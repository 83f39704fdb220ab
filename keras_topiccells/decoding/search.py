"""The search over a step function: what all strategies share, and the loop over a batch."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import cycle
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from keras_topiccells.backend.types import Array, Namespace, Tree
from keras_topiccells.decoding.constraints.automata import Item
from keras_topiccells.decoding.constraints.masks import ConstraintTracker, Lookahead
from keras_topiccells.decoding.constraints.planning import (
    ConstraintTables,
    InputConstraints,
    Vocabulary,
    build_tables,
)
from keras_topiccells.decoding.processors import PADDING_ID, Controls, History, LogitsProcessor
from keras_topiccells.decoding.results import Decoded

CHUNK_VALUES = 2**21  # the approximate number of logits and state values in one chunk
NOT_FINITE = "The model gave logits that are NaN or infinite. Check the state and the weights"

# `(token_ids, state) -> (logits, state)`, optionally followed by a dict of `[rows, n]` traces.
StepFunction = Callable[[Array, Tree], tuple]


class StepModel(NamedTuple):
    """A model as the search sees it. `gather_state(state, indices)` replaces `xp.take_tree`."""

    step: StepFunction
    vocabulary_size: int
    start_id: int = 1
    end_id: int = 2
    gather_state: Callable[[Tree, Array], Tree] | None = None

    def compute_chunk_size(self, xp: Namespace, state: Tree, rows_per_job: Array | int) -> Array:
        """Return the number of jobs to run at a time."""
        sizes = (math.prod(size or 1 for size in x.shape[1:]) for x in xp.flatten_tree(state))
        return CHUNK_VALUES // (self.vocabulary_size + sum(sizes)) // rows_per_job + 1


class Hypotheses(NamedTuple):
    """The live hypotheses of a chunk, one in each row, sorted by input."""

    batch_indices: Array  # [rows], the input within the chunk
    tokens: Array  # [rows], the last token
    scores: Array  # [rows], the log-probability without penalties
    state: Tree
    history: History
    constraint_state: tuple[Array, ...]  # the automata's states and unread token, if there are any


class Sequences(NamedTuple):
    """The hypotheses that a search has stopped extending, one in each row."""

    ids: Array  # [rows, time], padded with `PADDING_ID`
    scores: Array  # [rows]


class Search:
    """The search for one chunk of a batch: the inputs `input_indices` of `state` and `controls`."""

    def __init__(
        self,
        xp: Namespace,
        model: StepModel,
        state: Tree,
        controls: Controls,
        input_indices: Array,
        is_no_repeat_soft: Array | bool,
    ) -> None:
        self.xp, self.model, self.size = xp, model, xp.size(input_indices)
        self._gather_state = model.gather_state or xp.take_tree
        self.has_masks = any(control is not None for control in controls[1:])
        self.processor = LogitsProcessor(
            xp, controls, input_indices, model.end_id, is_no_repeat_soft
        )
        self.tracker = None
        constraint_state: tuple[Array, ...] = ()
        if controls.constraints is not None:
            limits = self.processor.max_length, self.processor.prefix
            self.tracker = ConstraintTracker(
                xp, controls.constraints, input_indices, *limits, model.end_id
            )
            # No item contains -1, and such a token does not change an initial state.
            constraint_state = (
                self.tracker.initial_states,
                xp.full([self.size, 1], -1, xp.index_dtype),
            )
        self.initial_hypotheses = Hypotheses(
            batch_indices=xp.arange(self.size),
            tokens=xp.full([self.size], model.start_id, xp.index_dtype),
            scores=xp.zeros([self.size], xp.float32),
            state=self._gather_state(state, input_indices),
            history=self.processor.create_history(),
            constraint_state=constraint_state,
        )

    def run_step(
        self, live: Hypotheses, time: Array
    ) -> tuple[Hypotheses, Array, Array, Lookahead | None]:
        """Run the model on hypotheses of length `time`.

        Returns:
            The hypotheses with their next states; the model's log-probabilities, valid at least for
            unmasked tokens; the processed log-probabilities; and the constraint lookahead.
        """
        xp, (batch_indices, tokens, scores, state, history, constraint_state) = self.xp, live
        logits, state = self.model.step(tokens, state)[:2]
        original = xp.normalize_logits(logits, NOT_FINITE)
        row_offsets = xp.to_column(xp.arange(0, xp.size(original), self.model.vocabulary_size))
        rows = batch_indices, row_offsets, time
        log_probs, lookahead = self.processor.process_logits(original, history, *rows), None
        if self.tracker:
            lookahead = self.tracker.compute_lookahead(constraint_state, *rows)
            constraint_state = (lookahead.states,)
        live = Hypotheses(batch_indices, tokens, scores, state, history, constraint_state)
        # TensorFlow updates a tensor in place only if nothing else reads it.
        return live, original if self.processor.has_penalty else log_probs, log_probs, lookahead

    def select_rows(self, live: Hypotheses, indices: Array) -> Hypotheses:
        """Return the hypotheses `indices`, which may repeat."""
        state = self._gather_state(live.state, indices)
        rows = self.xp.take_tree((*live[:3], *live[4:]), indices)
        return Hypotheses._make((*rows[:3], state, *rows[3:]))

    def append_tokens(self, live: Hypotheses, tokens: Array, scores: Array) -> Hypotheses:
        """Extend hypotheses from `run_step` by `tokens`, and replace their scores."""
        column = self.xp.to_column(tokens)
        history = self.processor.extend_history(live.history, column)
        constraint_state = live.constraint_state and (*live.constraint_state, column)
        return Hypotheses(live.batch_indices, tokens, scores, live.state, history, constraint_state)


class Strategy(Protocol):
    """Greedy decoding, sampling or beam search. A *job* is one input, or one sample of an input."""

    @property
    def layout(self) -> tuple[Array | int, Array | int, Array | int]:
        """The jobs per input, the live hypotheses per job, and the sequences per job."""

    def run_search(self, search: Search, jobs: Array) -> Sequences:
        """Return the sequences of each of `jobs`, best first."""


def create_controls(
    model: StepModel,
    max_length: ArrayLike,
    min_length: ArrayLike | None = None,
    banned: ArrayLike | None = None,
    no_repeat_ngram: int = 0,
    repetition_penalty: float = 1.0,
    prefix: ArrayLike | None = None,
    requirements: Sequence[Iterable[Item]] | None = None,
) -> Controls:
    """Convert valid values of the controls that `Decoder` documents, and plan the requirements.

    A `prefix` for each input must be padded with the end token.
    """

    def convert_array(values: ArrayLike | None, rank: int) -> np.ndarray | None:
        array = None if values is None else np.array(values, np.int32, ndmin=rank)
        return array if array is not None and array.size else None

    has_min_length = min_length is not None and np.count_nonzero(min_length)
    controls = Controls(
        max_length=np.array(max_length, np.int32, ndmin=1),
        min_length=convert_array(min_length, 1) if has_min_length else None,
        prefix=convert_array(prefix, 2),
        banned=convert_array(banned, 1),
        no_repeat_ngram=np.array(no_repeat_ngram, np.int32) if no_repeat_ngram else None,
        repetition_penalty=(
            None if repetition_penalty == 1 else np.array(repetition_penalty, np.float32)
        ),
    )
    if requirements is None:
        return controls
    return controls._replace(constraints=plan_requirements(model, controls, requirements))


def list_input_constraints(
    model: StepModel, controls: Controls, requirements: Sequence[Iterable[Item]]
) -> tuple[Vocabulary, list[InputConstraints]]:
    """Combine each input's `requirements` with its NumPy `controls`, as planning expects them."""
    min_lengths = [0] if controls.min_length is None else controls.min_length.tolist()
    banned = [] if controls.banned is None else controls.banned.tolist()
    rows = [[]] if controls.prefix is None else controls.prefix.tolist()
    prefixes = [tuple(token for token in row if token != model.end_id) for row in rows]
    limits = cycle(prefixes), cycle(min_lengths), cycle(controls.max_length.tolist())
    vocabulary = Vocabulary(model.vocabulary_size, model.start_id, model.end_id, frozenset(banned))
    return vocabulary, list(map(InputConstraints, map(tuple, requirements), *limits))


def plan_requirements(
    model: StepModel, controls: Controls, requirements: Sequence[Iterable[Item]]
) -> ConstraintTables:
    """Return the tables of `requirements`, or raise a ValueError if they cannot be satisfied."""
    vocabulary, inputs = list_input_constraints(model, controls, requirements)
    return build_tables(vocabulary, inputs, label="`requirements` of input {}")


def decode(
    xp: Namespace, model: StepModel, state: Tree, strategy: Strategy, controls: Controls
) -> Decoded:
    """Search from each row of `state`, one chunk at a time."""
    jobs_per_input, rows_per_job, sequences_per_job = strategy.layout
    batch_size = xp.shape(xp.flatten_tree(state)[0])[0]

    def search_jobs(jobs: Array, is_no_repeat_soft: Array | bool = False) -> Sequences:
        search = Search(xp, model, state, controls, jobs // jobs_per_input, is_no_repeat_soft)
        return strategy.run_search(search, jobs)

    def search_chunk(jobs: Array) -> Sequences:
        if not controls.may_relax_no_repeat:
            return search_jobs(jobs)
        xp.check_dynamic_shapes("`no_repeat_ngram` with `requirements`")
        return _search_with_retry(xp, search_jobs, jobs, sequences_per_job, model.end_id)

    job_count = batch_size * jobs_per_input
    chunk_size = model.compute_chunk_size(xp, state, rows_per_job)

    def append_chunk(start: Array, sequences: Sequences) -> tuple[Array, Sequences]:
        stop = xp.minimum(start + chunk_size, job_count)
        return stop, concatenate_sequences(xp, sequences, search_chunk(xp.arange(start, stop)))

    if xp.supports_chunks():
        initial = 0, create_empty_sequences(xp, 0)
        _, sequences = xp.while_loop(lambda start, _: start < job_count, append_chunk, *initial)
    else:
        sequences = search_chunk(xp.arange(job_count))
    ids, is_token = sequences.ids, sequences.ids >= 0
    lengths = xp.sum(xp.astype(is_token, xp.int32), axis=1)
    is_finished = xp.any(ids == model.end_id, axis=1)
    ids = xp.where(is_token, ids, model.end_id)
    if not xp.requires_static_shapes():
        ids = ids[:, : xp.max(xp.concat([lengths, [0]], axis=0))]
    scores = xp.where(lengths > 0, sequences.scores, -math.inf)
    result = Decoded(xp.astype(ids, xp.int32), xp.astype(lengths, xp.int32), scores, is_finished)
    return group_by_input(xp, result, batch_size, jobs_per_input * sequences_per_job)


def _search_with_retry(
    xp: Namespace,
    search_jobs: Callable[[Array, Array], Sequences],
    jobs: Array,
    sequences_per_job: Array | int,
    end_id: int,
) -> Sequences:
    """Search with `no_repeat_ngram` as a mask, and then as a penalty where nothing finished."""
    row_count = xp.size(jobs) * sequences_per_job

    def search_pending(attempt: Array, pending: Array, sequences: Sequences) -> tuple:
        latest = search_jobs(xp.take(jobs, pending), attempt > 0)
        rows = xp.to_column(pending) * sequences_per_job + xp.arange(sequences_per_job)
        rows = xp.reshape(rows, [-1])
        shifts = xp.scatter_rows(rows, row_count + xp.arange(xp.size(rows)) - rows, row_count)
        sequences = concatenate_sequences(xp, sequences, latest)
        is_finished = xp.any(latest.ids[::sequences_per_job] == end_id, axis=1)
        pending = xp.take(pending, xp.flatnonzero(~is_finished))
        return attempt + 1, pending, xp.take_tree(sequences, xp.arange(row_count) + shifts)

    return xp.while_loop(
        lambda attempt, pending, _: (attempt < 2) & (xp.size(pending) > 0),
        search_pending,
        *(0, xp.arange(xp.size(jobs)), create_empty_sequences(xp, row_count)),
    )[2]


def create_empty_sequences(xp: Namespace, row_count: Array | int) -> Sequences:
    """Return `row_count` sequences of length 0."""
    return Sequences(xp.zeros([row_count, 0], xp.index_dtype), xp.zeros([row_count], xp.float32))


def concatenate_sequences(xp: Namespace, first: Sequences, second: Sequences) -> Sequences:
    """Return the rows of `first` and then of `second`, padded to the same width."""
    width = xp.maximum(xp.shape(first.ids)[1], xp.shape(second.ids)[1])
    ids = [xp.pad_columns(each.ids, width, PADDING_ID) for each in (first, second)]
    return Sequences(xp.concat(ids, axis=0), xp.concat([first.scores, second.scores], axis=0))


def group_by_input(xp: Namespace, result: Decoded, batch_size: Array, n: Array | int) -> Decoded:
    """Reshape each array of `result` from `[batch_size * n, ...]` to `[batch_size, n, ...]`."""
    return xp.map_tree(lambda x: xp.reshape(x, [batch_size, n, *xp.get_shape(x)[1:]]), result)
