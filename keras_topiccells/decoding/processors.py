"""Logits processors: the controls of every mode, applied to one step's log-probabilities."""

from typing import NamedTuple

from keras_topiccells.backend.constants import NEG_INF
from keras_topiccells.backend.types import Array, Namespace
from keras_topiccells.decoding.constraints.planning import ConstraintTables

PADDING_ID = -(2**30)  # as an index it is out of range, where XLA skips a scatter update
_SOFT_REPEAT_PENALTY = -20.0  # in nats, where `no_repeat_ngram` conflicts with the constraints
_ALWAYS = 2**30  # a time that no search reaches


class Controls(NamedTuple):
    """The controls of a batch. An unused control is None and adds no operations.

    The first three may have a single entry for the whole batch.
    """

    max_length: Array  # [batch]
    min_length: Array | None = None  # [batch]
    prefix: Array | None = None  # [batch, time], padded with the end token
    banned: Array | None = None  # [n]
    no_repeat_ngram: Array | None = None
    repetition_penalty: Array | None = None
    constraints: ConstraintTables | None = None

    @property
    def may_relax_no_repeat(self) -> bool:
        """Whether `no_repeat_ngram` can conflict with the constraints."""
        return self.constraints is not None and self.no_repeat_ngram is not None


class History(NamedTuple):
    """The tokens of each hypothesis, `[rows, time]`.

    `match_lengths[j]` counts the tokens directly before `ids[j]` that equal the end of the
    sequence. If it is at least `n - 1`, selecting `ids[j]` again repeats an n-gram. It is `()`
    without `no_repeat_ngram`. Under XLA the width is fixed, and tokens shift in from the right.
    """

    ids: Array
    match_lengths: Array | tuple[()]


class LogitsProcessor:
    """Applies `controls` to the inputs `input_indices`.

    `is_no_repeat_soft` turns `no_repeat_ngram` from a mask into a penalty.
    """

    def __init__(
        self,
        xp: Namespace,
        controls: Controls,
        input_indices: Array,
        end_id: int,
        is_no_repeat_soft: Array | bool,
    ) -> None:
        self._xp, self._controls, self._end_id = xp, controls, end_id
        self.max_length: Array
        self.max_length, min_length, self.prefix = (
            x
            if x is None
            else xp.take(xp.astype(x, xp.index_dtype), input_indices % xp.shape(x)[0])
            for x in controls[:3]
        )
        penalty = xp.where(is_no_repeat_soft, _SOFT_REPEAT_PENALTY, NEG_INF)
        self._repeat_penalty = xp.astype(penalty, xp.float32)
        self.has_penalty = controls.may_relax_no_repeat or controls.repetition_penalty is not None
        # Each mask is a pair of `[inputs, n]` arrays: tokens, and the time until they are masked.
        masks, zeros = [], xp.to_column(xp.zeros_like(self.max_length))
        if controls.banned is not None:
            banned = zeros + controls.banned
            masks.append((banned, xp.zeros_like(banned) + _ALWAYS))
        if min_length is not None:
            masks.append((zeros + end_id, xp.to_column(min_length - 1)))
        if controls.constraints is not None:
            forbidden = xp.take(controls.constraints.forbidden, input_indices)
            masks.append((forbidden, xp.astype(forbidden != end_id, xp.int32) * _ALWAYS))
        self._masks = tuple(xp.concat(arrays, axis=1) for arrays in zip(*masks))

    def create_history(self) -> History:
        """Return the history of one empty hypothesis for each input."""
        xp = self._xp
        width = xp.max(self.max_length) if xp.requires_static_shapes() else 0
        ids = xp.full([xp.size(self.max_length), width], PADDING_ID, xp.index_dtype)
        return History(ids, () if self._controls.no_repeat_ngram is None else xp.zeros_like(ids))

    def extend_history(self, history: History, tokens: Array) -> History:
        """Append `tokens`, `[rows, 1]`."""
        xp, (ids, match_lengths) = self._xp, history
        if not isinstance(match_lengths, tuple):
            match_lengths = xp.where(ids == tokens, match_lengths + 1, 0)
            match_lengths = xp.concat([xp.zeros_like(tokens), match_lengths], axis=1)
        history = History(xp.concat([ids, tokens], axis=1), match_lengths)
        return xp.map_tree(lambda x: x[:, 1:], history) if xp.requires_static_shapes() else history

    def process_logits(
        self,
        original: Array,
        history: History,
        batch_indices: Array,
        row_offsets: Array,
        time: Array,
    ) -> Array:
        """Return the `[rows, vocabulary]` log-probabilities `original`, penalized and masked.

        It may overwrite `original`, unless `has_penalty`. `row_offsets`, `[rows, 1]`, has the index
        of each row in the flattened array.
        """
        xp, controls, prefix = self._xp, self._controls, self.prefix
        log_probs = xp.copy(original) if self.has_penalty or prefix is not None else original
        if controls.repetition_penalty is not None:
            indices = row_offsets + history.ids
            penalized = xp.take_flat(log_probs, indices) * controls.repetition_penalty
            log_probs = xp.scatter_set(log_probs, indices, penalized)
        if (size := controls.no_repeat_ngram) is not None:
            indices = row_offsets + history.ids
            is_repeat = (history.match_lengths >= size - 1) & (size > 0)
            penalized = xp.take_flat(log_probs, indices) + self._repeat_penalty
            log_probs = xp.scatter_min(log_probs, indices, xp.where(is_repeat, penalized, 0.0))
        if self._masks:
            tokens, end_times = xp.take_tree(self._masks, batch_indices)
            log_probs = xp.mask_logits(log_probs, row_offsets + tokens, time < end_times)
        if prefix is None:
            return log_probs

        def force_prefix(log_probs: Array) -> Array:
            tokens = xp.to_column(xp.take(prefix[:, time], batch_indices))
            forced = xp.where(xp.arange(original.shape[1]) == tokens, original, NEG_INF)
            return xp.where(tokens == self._end_id, log_probs, forced)

        return xp.update_if(time < xp.shape(prefix)[1], force_prefix, log_probs)
