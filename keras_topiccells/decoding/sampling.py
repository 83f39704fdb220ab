"""Greedy decoding and sampling: the strategies that extend one hypothesis for each job."""

from collections.abc import Callable
from typing import NamedTuple

from keras_topiccells.backend.constants import MIN_LOG_PROBABILITY
from keras_topiccells.backend.types import Array, Namespace
from keras_topiccells.decoding.processors import PADDING_ID
from keras_topiccells.decoding.search import Hypotheses, Search, Sequences


class Greedy(NamedTuple):
    """The greedy strategy. Of equally likely tokens, it selects the lowest id."""

    @property
    def layout(self) -> tuple[int, int, int]:
        return 1, 1, 1

    def run_search(self, search: Search, jobs: Array) -> Sequences:
        return _generate_sequences(search, lambda log_probs, _: search.xp.argmax(log_probs, axis=1))


class Sampling(NamedTuple):
    """The sampling strategy. See `Decoder.sample`."""

    seed: Array | int
    n: Array | int = 1
    temperature: Array | float = 1.0
    top_k: Array | int | None = None
    top_p: Array | float | None = None

    @property
    def layout(self) -> tuple[Array | int, int, int]:
        return self.n, 1, 1

    def run_search(self, search: Search, jobs: Array) -> Sequences:
        xp = search.xp
        # Each chunk and each step has its own range of seeds.
        counter = xp.astype(xp.sum(jobs[:1]), xp.int64) * 2**32
        first_seed = xp.stack([xp.astype(self.seed, xp.int64), counter])

        def sample_tokens(log_probs: Array, time: Array) -> Array:
            seed = first_seed + xp.astype(time, xp.int64) * [0, 2**12]
            if self.top_k is not None:
                log_probs, tokens = xp.top_k(log_probs, self.top_k)
            if self.top_p is None:
                columns = xp.sample_from_logits(log_probs / self.temperature, seed)
            else:
                shifted = log_probs - xp.max(log_probs, axis=1, keepdims=True)
                weights = xp.exp(shifted * (1 / self.temperature))
                columns = _sample_from_nucleus(xp, weights, self.top_p, seed)
            return columns if self.top_k is None else xp.take_per_row(tokens, columns)

        return _generate_sequences(search, sample_tokens)


def _sample_from_nucleus(xp: Namespace, weights: Array, top_p: Array | float, seed: Array) -> Array:
    """Sample from the likeliest columns whose total reaches `top_p`, by rejection and without sort.

    A column is in the nucleus if the likelier columns sum to less than `top_p`. If the sampled one
    is not, only the likelier ones can be, and its row samples again among those.
    """
    xp.check_dynamic_shapes("`top_p`")
    limits, rows = top_p * xp.sum(weights, axis=1), xp.arange(xp.shape(weights)[0])

    def sample_pending(rows: Array, weights: Array, seed: Array, columns: Array) -> tuple:
        sampled = xp.sample_from_weights(weights, seed)
        is_likelier = weights > xp.to_column(xp.take_per_row(weights, sampled))
        weights = weights * xp.astype(is_likelier, weights.dtype)
        rejected = xp.flatnonzero(xp.sum(weights, axis=1) >= xp.take(limits, rows))
        columns = xp.scatter_set(columns, rows, sampled)
        return *xp.take_tree((rows, weights), rejected), seed + [0, 2], columns

    initial = rows, weights, seed, xp.zeros_like(rows)
    return xp.while_loop(lambda rows, *_: xp.size(rows) > 0, sample_pending, *initial)[3]


def _generate_sequences(
    search: Search, select_tokens: Callable[[Array, Array], Array]
) -> Sequences:
    """Extend each hypothesis by `select_tokens(log_probs, time)` until it stops.

    It stops at the end token, at `max_length`, or when every token is masked.
    """
    xp, max_length = search.xp, search.processor.max_length

    def extend_hypotheses(live: Hypotheses, time: Array, is_active: Array | None) -> Hypotheses:
        live, original, log_probs, lookahead = search.run_step(live, time)
        if search.tracker and lookahead:
            log_probs = search.tracker.redistribute_end_probability(log_probs, lookahead)
        tokens = select_tokens(log_probs, time)
        token_scores = xp.take_per_row(original, tokens)
        if search.has_masks:
            is_allowed = xp.take_per_row(log_probs, tokens) > MIN_LOG_PROBABILITY
            is_active = is_allowed if is_active is None else is_active & is_allowed
        if is_active is not None:
            tokens = xp.where(is_active, tokens, PADDING_ID)
            token_scores = xp.where(is_active, token_scores, 0.0)
        return search.append_tokens(live, tokens, live.scores + token_scores)

    def is_unfinished(live: Hypotheses) -> Array:
        is_open = live.tokens != search.model.end_id
        return is_open & (live.tokens != PADDING_ID) if search.has_masks else is_open

    def extend_masked(is_active: Array, time: Array, live: Hypotheses) -> tuple:
        live = extend_hypotheses(live, time, is_active)
        return is_active & is_unfinished(live) & (time + 1 < max_length), time + 1, live

    def extend_until_any_stops(time: Array, live: Hypotheses, stopped: Sequences) -> tuple:
        limits = xp.take(max_length, live.batch_indices)
        min_limit = xp.min(limits)

        def extend_all(_: Array, time: Array, live: Hypotheses) -> tuple:
            live, time = extend_hypotheses(live, time, None), time + 1
            return xp.all(is_unfinished(live)) & (time < min_limit), time, live

        time, live = xp.while_loop(lambda repeat, *_: repeat, extend_all, True, time, live)[1:]
        is_live = is_unfinished(live) & (time < limits)
        rows = live.batch_indices, live.history.ids, live.scores
        batch_indices, ids, scores = xp.take_tree(rows, xp.flatnonzero(~is_live))
        ids = xp.scatter_rows(batch_indices, ids - PADDING_ID, search.size)
        scores = xp.scatter_rows(batch_indices, scores, search.size)
        ids += xp.pad_columns(stopped.ids, time, PADDING_ID)
        live = search.select_rows(live, xp.flatnonzero(is_live))
        return time, live, Sequences(ids, stopped.scores + scores)

    live = search.initial_hypotheses
    if xp.requires_static_shapes():  # keep all rows until the last one stops
        initial: tuple = max_length > 0, 0, live
        _, time, live = xp.while_loop(lambda active, *_: xp.any(active), extend_masked, *initial)
        return Sequences(xp.roll(live.history.ids, time, 1), live.scores)
    initial = 0, live, Sequences(live.history.ids, live.scores)
    return xp.while_loop(
        lambda _, live, __: xp.size(live.tokens) > 0, extend_until_any_stops, *initial
    )[2]
