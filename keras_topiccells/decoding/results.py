"""The result of decoding."""

from typing import NamedTuple

from keras_topiccells.backend.types import Array


class Decoded(NamedTuple):
    """`n` sequences for each input. An empty rank has length 0 and score `-inf`.

    Attributes:
        ids: `[batch, n, time]`, without the start token, and padded with the end token.
        lengths: `[batch, n]`, including the end token.
        scores: `[batch, n]`, the model's log-probability, without temperature or penalties.
        finished: `[batch, n]`, False for a sequence that stops without the end token.
        token_scores: with `trace=True`, `[batch, n, time]` log-probabilities, padded with 0.
        traces: with `trace=True`, the model's values at each step, `[batch, n, time, width]`.
    """

    ids: Array
    lengths: Array
    scores: Array
    finished: Array
    token_scores: Array | None = None
    traces: dict[str, Array] = {}
