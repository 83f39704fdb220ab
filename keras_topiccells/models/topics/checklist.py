"""The checklist of the topics that a text has realized, and the logits of copying the others.

`forms`, `[batch, topics, tokens, forms]`, holds the ids that each token of each topic may have,
padded with 0.
"""

from typing import NamedTuple, Self

from keras_topiccells.backend.constants import NEG_INF
from keras_topiccells.backend.types import Array, Namespace
from keras_topiccells.text.tokens import PAD


class Checklist(NamedTuple):
    """A text's progress on each topic. Both parts are int32, `[batch, ..., topics]`."""

    realized: Array  # 1 once the whole topic has appeared
    position: Array  # how many of the topic's first tokens the text ends with

    @classmethod
    def create_empty(cls, xp: Namespace, forms: Array) -> Self:
        zeros = xp.zeros_like(forms[:, :, 0, 0])
        return cls(zeros, zeros)

    def read_token(self, xp: Namespace, token_ids: Array, forms: Array) -> Self:
        """Return the `[batch, topics]` checklist after one more token, `[batch]`."""
        mask = forms != PAD
        matches = xp.any((forms == token_ids[:, None, None, None]) & mask, axis=3)
        is_next = self.position[:, :, None] == xp.arange(forms.shape[2])
        begins = xp.astype(matches[:, :, 0], xp.int32)
        position = xp.where(xp.any(matches & is_next, axis=2), self.position + 1, begins)
        is_complete = position == xp.sum(xp.astype(mask[..., 0], xp.int32), axis=2)
        return type(self)(
            xp.where(is_complete, 1, self.realized), xp.where(is_complete, 0, position)
        )

    def get_next_forms(self, xp: Namespace, forms: Array) -> Array:
        """Return the ids that can continue each topic, `[batch, time, topics, forms]`."""
        _, topic_count, token_count, form_count = forms.shape
        rows = xp.reshape(forms, [-1, form_count])
        starts = xp.reshape(xp.arange(0, xp.shape(rows)[0], token_count), [-1, 1, topic_count])
        return xp.take(rows, starts + self.position, axis=0)


def add_copy_logits(xp: Namespace, logits: Array, scores: Array, forms: Array) -> Array:
    """Add the weight of copying to `[rows, words]` logits, as in CopyNet (Gu et al. 2016).

    Topic j's weight `exp(s_j)` is divided among its `forms`, `[rows, topics, forms]`, by their
    logits. So the pointer decides when a topic comes, and the language model inflects it::

        exp(logit'_w) = exp(logit_w) + sum_j exp(s_j) * softmax over forms_j (logits)_w
    """
    flat_logits, mask, shape = xp.reshape(logits, [-1]), forms != PAD, xp.shape(logits)
    indices = xp.arange(shape[0])[:, None, None] * shape[1] + forms
    form_logits = xp.where(mask, xp.take(flat_logits, indices, axis=0), NEG_INF)
    log_odds = scores - xp.logsumexp(form_logits, axis=2)
    # Topics that continue with the same word pool their odds, and each adds its part of the gain.
    word_ids = xp.max(forms, axis=2)
    is_same = word_ids[:, :, None] == word_ids[:, None]
    gains = xp.softplus(xp.logsumexp(xp.where(is_same, log_odds[:, None], NEG_INF), axis=2))
    gains /= xp.sum(xp.astype(is_same, xp.float32), axis=2)
    updates = xp.reshape(xp.where(mask, gains[:, :, None], 0.0), [-1])
    return xp.reshape(xp.index_add(flat_logits, xp.reshape(indices, [-1]), updates), shape)
