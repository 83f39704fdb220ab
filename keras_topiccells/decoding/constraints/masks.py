"""Tracks each hypothesis's automata, and masks the tokens that would make them unsatisfiable.

The *distance* of a hypothesis is the minimum number of further tokens that satisfy its items. A
token is allowed only if the distance after it and the end token fit within `max_length`. Some token
always reduces the distance by one, so there are no dead ends.

Each token in an input's items has a *column*. All other tokens have the same effect on the
automata, which is computed in the columns of the end token: the last one and any padding.
"""

from typing import NamedTuple

from keras_topiccells.backend.constants import MIN_LOG_PROBABILITY, NEG_INF
from keras_topiccells.backend.types import Array, Namespace
from keras_topiccells.decoding.constraints.planning import ConstraintTables

_DISTANCE_PENALTY = 0.05  # in nats per token of distance


class Lookahead(NamedTuple):
    """The effect of each possible next token. The shapes are `[rows, columns]` unless stated."""

    states: Array  # of the automaton that each column belongs to, before the next token
    transitions: Array  # which led to `states`
    is_first: Array  # 1 in the first column of each group, otherwise 0
    indices: Array  # into the flattened log-probabilities
    is_end: Array
    is_allowed: Array
    distances: Array  # after the column's token
    is_forced: Array  # [rows, 1], whether only the tokens of the items still fit


class ConstraintTracker:
    """The constraints of the inputs `input_indices`, whose `max_length` and `prefix` are given."""

    def __init__(
        self,
        xp: Namespace,
        tables: ConstraintTables,
        input_indices: Array,
        max_length: Array,
        prefix: Array | None,
        end_id: int,
    ) -> None:
        self._xp, self._end_id = xp, end_id
        states, columns = xp.take_tree((tables.initial_states, tables.columns), input_indices)
        states, columns, self._next_states, self._distances, self._distance_changes = (
            xp.astype(table, xp.index_dtype) for table in (states, columns, *tables[3:])
        )
        tokens, groups, symbols = (columns[:, index] for index in range(3))
        is_first = xp.astype(symbols == 1, xp.index_dtype)
        self._columns = xp.stack([tokens, groups, symbols, is_first])
        self.initial_states = xp.take_along_axis(states, groups, axis=1)
        self._initial_slack = xp.to_column(max_length - 2)
        self._prefix_lengths = None
        if prefix is not None:
            is_prefix = xp.astype(prefix != end_id, xp.int32)
            self._prefix_lengths = xp.sum(is_prefix, axis=1, keepdims=True)
        # Each input has one bank for each distance from 0 to `_max_distance`.
        self._max_distance = xp.max(xp.sum(xp.take(self._distances, states), axis=1)) + 1
        bank_count = xp.maximum(self._max_distance, 0) + 1
        banks = xp.arange(xp.size(input_indices) * bank_count)
        self._first_banks = xp.to_column(banks[::bank_count])
        self._bank_offsets = xp.astype(banks % bank_count, xp.float32) * -_DISTANCE_PENALTY

    def compute_lookahead(
        self,
        state: tuple[Array, ...],
        batch_indices: Array,
        row_offsets: Array,
        time: Array,
    ) -> Lookahead:
        """Evaluate each next token. `state` is the automata's states and their unread token."""
        xp, (states, last_tokens) = self._xp, state
        columns = xp.take(self._columns, batch_indices, axis=1)
        tokens, groups, symbols, is_first = xp.unstack(columns, axis=0)
        # A token is its own symbol to its group's automaton, and symbol 0 to all others.
        is_last = xp.astype(tokens == last_tokens, xp.index_dtype)
        group, symbol = xp.unstack(xp.max(columns[1:3] * is_last, axis=2, keepdims=True), axis=0)
        transitions = states + xp.where(groups == group, symbol, 0)
        states = xp.take(self._next_states, transitions)
        default_distance = self._sum_distances(states, is_first)
        distances = default_distance + xp.take(self._distance_changes, states + symbols)
        # The number of tokens that fit between the next token and the end token.
        slack = xp.take(self._initial_slack, batch_indices) - time
        if self._prefix_lengths is not None:  # planning has checked that the prefix fits
            slack = xp.where(time < xp.take(self._prefix_lengths, batch_indices), 2**31 - 1, slack)
        is_end = tokens == self._end_id
        is_allowed, is_forced = distances <= xp.where(is_end, 0, slack), default_distance > slack
        indices = row_offsets + tokens
        return Lookahead(
            states, transitions, is_first, indices, is_end, is_allowed, distances, is_forced
        )

    def redistribute_end_probability(self, log_probs: Array, lookahead: Lookahead) -> Array:
        """For greedy decoding and sampling: return the masked `log_probs`.

        While the end token is masked, its probability goes to the tokens that reduce the distance.
        Without this, the model generates filler tokens until `max_length` forces the remaining
        constraints.
        """
        xp, values = self._xp, self._xp.take_flat(log_probs, lookahead.indices)
        distance = self._sum_distances(lookahead.transitions, lookahead.is_first)
        is_closer = lookahead.is_allowed & (lookahead.distances < distance)
        closer_total = xp.logsumexp(xp.where(is_closer, values, NEG_INF), axis=1, keepdims=True)
        gain = xp.softplus(values[:, -1:] - xp.maximum(closer_total, MIN_LOG_PROBABILITY))
        return self._apply_masks(log_probs, lookahead, bias=xp.where(is_closer, gain, 0.0))

    def apply_bank_offsets(
        self, log_probs: Array, lookahead: Lookahead, batch_indices: Array, scores: Array
    ) -> tuple[Array, Array]:
        """For beam search: return the masked `log_probs`, and an offset to add to each row.

        A hypothesis that postpones its items outscores one that has generated them. So, as in Post
        and Vilar (2018), the candidates of an input are grouped into banks of equal distance. Here
        a bank has no fixed fraction of the beam; candidates are ranked by::

            score - (best score in the bank) - _DISTANCE_PENALTY * distance

        The best candidate of each bank ranks first, and the one with the lowest distance always
        survives. A larger penalty would move all required tokens to the start of the sequence.
        """
        xp = self._xp
        values = xp.where(lookahead.is_allowed, xp.take_flat(log_probs, lookahead.indices), NEG_INF)
        values = xp.where(lookahead.is_end, xp.max(log_probs, axis=1, keepdims=True), values)
        banks = xp.minimum(lookahead.distances, self._max_distance)
        banks += xp.take(self._first_banks, batch_indices)
        best = xp.segment_max(xp.to_column(scores) + values, banks, xp.size(self._bank_offsets))
        offsets = xp.take(self._bank_offsets - xp.maximum(best, MIN_LOG_PROBABILITY / 2), banks)
        default_offsets = offsets[:, -1]
        bias = offsets - xp.to_column(default_offsets)
        return self._apply_masks(log_probs, lookahead, bias), scores + default_offsets

    def _sum_distances(self, transitions: Array, is_first: Array) -> Array:
        """Return the `[rows, 1]` distance after `transitions`, counting each group once."""
        distances = self._xp.take(self._distances, transitions) * is_first
        return self._xp.sum(distances, axis=1, keepdims=True)

    def _apply_masks(self, log_probs: Array, lookahead: Lookahead, bias: Array) -> Array:
        """Return a copy of `log_probs` with `bias` added to the columns and the masks applied."""
        xp, indices = self._xp, lookahead.indices

        def mask_other_tokens(values: Array) -> Array:
            masked = values + xp.astype(lookahead.is_forced, xp.float32) * NEG_INF
            return xp.scatter_set(masked, indices, xp.take_flat(values, indices))

        bias = xp.where(lookahead.is_allowed, bias, NEG_INF)
        log_probs = xp.scatter_add(xp.copy(log_probs), indices, bias)
        return xp.update_if(xp.any(lookahead.is_forced), mask_other_tokens, log_probs)
