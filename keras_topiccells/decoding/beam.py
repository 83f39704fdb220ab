"""Beam search.

Each step keeps the `beam_width` best candidates of an input. Those that stop compete for its
`n_best` results. The others are pruned once they can no longer enter the results.

Results are ranked by `penalized_score / length ** length_penalty`. The penalized score only
decreases, so `penalized_score / max_length ** length_penalty` bounds the rank of a live hypothesis.
"""

import math
from typing import NamedTuple

from keras_topiccells.backend.constants import MIN_LOG_PROBABILITY, NEG_INF
from keras_topiccells.backend.types import Array, Namespace
from keras_topiccells.decoding.processors import PADDING_ID
from keras_topiccells.decoding.search import Hypotheses, Search, Sequences, create_empty_sequences

_TRUNCATED_RANK = -1e20  # below every finished sequence; truncated sequences keep their order


class _Candidates(NamedTuple):
    """One-token extensions of the live hypotheses, sorted by input and then best first."""

    parents: Array
    tokens: Array
    scores: Array
    penalized_scores: Array


class _Results(NamedTuple):
    """The `n_best` stopped sequences of each input, best first."""

    ranks: Array  # [inputs, n_best]
    sequences: Sequences  # [inputs * n_best]


class BeamSearch(NamedTuple):
    """The beam search strategy. See `Decoder.beam`."""

    beam_width: Array | int
    n_best: Array | int = 1
    length_penalty: Array | float = 0.0

    @property
    def layout(self) -> tuple[int, Array | int, Array | int]:
        return 1, self.beam_width, self.n_best

    def run_search(self, search: Search, jobs: Array) -> Sequences:
        xp, max_length = search.xp, search.processor.max_length
        xp.check_dynamic_shapes("Beam search")
        max_normalizers = xp.astype(max_length, xp.float32) ** self.length_penalty

        def extend_beam(
            time: Array, live: Hypotheses, penalized: Array, results: _Results, thresholds: Array
        ) -> tuple:
            """`thresholds`, `[inputs]`, is the penalized score needed to enter the results."""
            live, candidates = self._select_candidates(search, live, penalized, time)
            parents, tokens, scores, penalized = candidates
            length, batch_indices = time + 1, xp.take(live.batch_indices, parents)
            is_end = tokens == search.model.end_id
            is_last = is_end | (length >= xp.take(max_length, batch_indices))
            is_live = penalized > xp.take(thresholds, batch_indices)
            is_result = is_last & is_live

            def update_results(previous: tuple[_Results, Array, Array]) -> tuple:
                ranks = penalized * xp.astype(length, xp.float32) ** -self.length_penalty
                ranks = xp.where(is_result, xp.where(is_end, ranks, _TRUNCATED_RANK), -math.inf)
                ids = xp.concat([xp.take(live.history.ids, parents), xp.to_column(tokens)], axis=1)
                new = _Results(ranks, Sequences(ids, scores))
                results = self._merge_results(xp, previous[0], new, batch_indices, length)
                thresholds = xp.maximum(results.ranks[:, -1] * max_normalizers, MIN_LOG_PROBABILITY)
                is_live = ~is_last & (penalized > xp.take(thresholds, batch_indices))
                return results, thresholds, is_live

            current = results, thresholds, is_live
            results, thresholds, is_live = xp.update_if(xp.any(is_result), update_results, current)
            parents, tokens, scores, penalized = xp.take_tree(candidates, xp.flatnonzero(is_live))
            live = search.append_tokens(search.select_rows(live, parents), tokens, scores)
            return length, live, penalized, results, thresholds

        ranks = xp.full([search.size, self.n_best], -math.inf, xp.float32)
        results = _Results(ranks, create_empty_sequences(xp, search.size * self.n_best))
        thresholds = xp.full([search.size], MIN_LOG_PROBABILITY, xp.float32)
        live = search.initial_hypotheses
        initial = 0, live, live.scores, results, thresholds
        final = xp.while_loop(lambda _, live, *__: xp.size(live.tokens) > 0, extend_beam, *initial)
        return final[3].sequences

    def _select_candidates(
        self, search: Search, live: Hypotheses, penalized: Array, time: Array
    ) -> tuple[Hypotheses, _Candidates]:
        """Run one step. Some of the candidates may have a masked penalized score."""
        xp = search.xp
        live, original, log_probs, lookahead = search.run_step(live, time)
        biased = log_probs, penalized
        if search.tracker and lookahead:
            rows = live.batch_indices, penalized
            biased = search.tracker.apply_bank_offsets(log_probs, lookahead, *rows)
        values, parents, tokens = xp.segment_top_k(*biased, live.batch_indices, self.beam_width)

        def add_token_scores(scores: Array, log_probs: Array) -> Array:
            return xp.take(scores, parents) + xp.take_elements(log_probs, parents, tokens)

        if lookahead:
            unbiased = add_token_scores(penalized, log_probs)
            values = xp.where(values > MIN_LOG_PROBABILITY, unbiased, NEG_INF)
        scores = add_token_scores(live.scores, original) if search.processor.has_penalty else values
        return live, _Candidates(parents, tokens, scores, values)

    def _merge_results(
        self, xp: Namespace, old: _Results, new: _Results, batch_indices: Array, length: Array
    ) -> _Results:
        """Keep the `n_best` of each input. `new` is flat, with the inputs `batch_indices`."""
        inputs, n_best, width = xp.arange(xp.shape(old.ranks)[0]), self.n_best, self.beam_width
        starts = xp.searchsorted(batch_indices, inputs)
        positions = xp.arange(xp.size(batch_indices))
        slots = positions + xp.take(inputs * width - starts, batch_indices)
        new_ranks = xp.full([xp.size(inputs), width], -math.inf, xp.float32)
        new_ranks = xp.scatter_set(new_ranks, slots, new.ranks)
        ranks, columns = xp.top_k(xp.concat([old.ranks, new_ranks], axis=1), n_best)
        # Convert the columns to rows of the concatenated sequences.
        old_starts, new_starts = inputs * n_best, starts + (xp.size(old.ranks) - n_best)
        starts = xp.where(columns < n_best, xp.to_column(old_starts), xp.to_column(new_starts))
        padded = xp.pad_columns(old.sequences.ids, length, PADDING_ID), old.sequences.scores
        joined = Sequences(*(xp.concat(pair, axis=0) for pair in zip(padded, new.sequences)))
        return _Results(ranks, xp.take_tree(joined, xp.reshape(starts + columns, [-1])))
