"""The network of `TopicGenerator`: an LSTM with TAV, TAT or MTA, and a pointer to the topics."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from keras_topiccells.backend.constants import NEG_INF
from keras_topiccells.backend.types import Array, Weights
from keras_topiccells.functional import attention
from keras_topiccells.functional.lstm import create_lstm_stack
from keras_topiccells.functional.recurrence import Nest, Recurrence, Traces
from keras_topiccells.models.network import Features, Network, StepFunction
from keras_topiccells.models.settings import EMBEDDINGS
from keras_topiccells.models.topics import settings
from keras_topiccells.models.topics.checklist import Checklist, add_copy_logits
from keras_topiccells.text.tokens import PAD, UNKNOWN
from keras_topiccells.text.topic_encoder import PLACEHOLDER_IDS

_PLACEHOLDER_PRIOR = -1e3  # not NEG_INF: `add_copy_logits` must be able to raise it again


class TopicContext(NamedTuple):
    """What is constant along a text."""

    forms: Array  # see `checklist`
    mask: Array  # [batch, topics], 0.0 at padding
    keys: Array  # the pointer's, [batch, topics, width]
    requested_length: Array  # [batch], 0 where none was requested


class TopicNetwork(Network[settings.TopicSettings]):
    """Predicts each token from those before it, the topics and optionally a requested length.

    ::

        k_j    = e_j + FF([e_j; mean(e)])          a topic, in the context of the others
        u_t    = sum of k_j over the topics that are not yet realized
        x_t    = E[w_t] + L(t) + u_t               L counts down to a requested length, or else up
        h_t    = LSTM(x_t), with the topics by TAV, TAT or MTA
        s_j(q) = q . (k_j + S[status of j])        status: realized or not, begun or not
        o_t    = W [h_t; relu(V [h_t; x_t + softmax(s(A h_t)) k])], scaled to a mean square of 1
        logits = add_copy_logits(E o_t + b, s(B o_t))

    The terms in `k` are the pointer, which `copy=False` leaves out. An inflected word's row of `E`
    is its lemma's, plus a vector for its suffix and one of its own.

    The features are "forms" (see `checklist`), "requested_length" (0 for none) and
    "planned_length" (MTA's `N`). No weight depends on the number of topics. Unless stated, arrays
    are `[batch, time, ...]`.
    """

    @cached_property
    def _word_tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each id: its lemma's id, its suffix index, and the prior that is added to `b`."""
        size, inflections = (
            self.weights[EMBEDDINGS].shape[0],
            self.settings.architecture.inflections,
        )
        ids, lemmas, suffixes = np.array(inflections, np.int32).reshape(-1, 3).T
        lemma_ids, suffix_indices = np.arange(size, dtype=np.int32), np.zeros(size, np.int32)
        lemma_ids[ids], suffix_indices[ids] = lemmas, suffixes
        # Ids are ordered by frequency, so Zipf's law approximates their log-probabilities.
        prior = -np.log(np.maximum(np.arange(size) - len(PLACEHOLDER_IDS), 1), dtype=np.float32)
        prior[PLACEHOLDER_IDS] = _PLACEHOLDER_PRIOR
        return lemma_ids, suffix_indices, prior

    @cached_property
    def _layer_weights(self) -> list[Weights]:
        return list(
            map(self.select_weights, self.settings.architecture.get_layer_prefixes("cell/"))
        )

    def compute_word_vectors(self, ids: Array) -> Array:
        """Return the rows of `E` for `[n]` ids. The forms of a word share what they learn."""
        xp, embeddings = self.xp, self.weights[EMBEDDINGS]
        lemma_ids = xp.take(self._word_tables[0], ids, axis=0)
        indices = xp.flatnonzero(lemma_ids != ids)
        inflected_ids = xp.take(ids, indices, axis=0)
        suffix_indices = xp.take(self._word_tables[1], inflected_ids, axis=0)
        offsets = xp.take(self.weights["endings"], suffix_indices, axis=0)
        offsets += xp.take(embeddings, inflected_ids, axis=0) / 2
        return xp.index_add(xp.take(embeddings, lemma_ids, axis=0), indices, offsets)

    def compute_output_weights(self, ids: Array) -> tuple[Array, Array]:
        """Return the part of `E`, transposed, and of `b` for `[n]` ids."""
        bias = self.xp.take(self.weights["word_bias"] + self._word_tables[2], ids, axis=0)
        return self.xp.transpose_matrix(self.compute_word_vectors(ids)), bias

    @cached_property
    def _full_output_weights(self) -> tuple[Array, Array]:
        return self.compute_output_weights(self.xp.arange(self.weights[EMBEDDINGS].shape[0]))

    def embed_tokens(self, ids: Array) -> Array:
        """Embed `[n]` input ids. The model reads a placeholder as the unknown word."""
        is_placeholder = (ids >= PLACEHOLDER_IDS.start) & (ids < PLACEHOLDER_IDS.stop)
        vectors = self.compute_word_vectors(self.xp.where(is_placeholder, UNKNOWN, ids))
        return vectors * self.settings.architecture.embedding_size**0.5

    def _embed_topics(self, forms: Array) -> tuple[Array, Array]:
        """Return `e`, the normalized sum of each topic's token vectors, and the topics' mask."""
        xp, width = self.xp, self.settings.architecture.embedding_size
        ids = xp.reshape(forms[..., 0], [-1])
        indices = xp.flatnonzero(ids != PAD)
        vectors = self.apply_dropout(self.embed_tokens(xp.take(ids, indices, axis=0)))
        zeros = xp.zeros([xp.shape(forms)[0] * forms.shape[1], width], xp.float32)
        sums = xp.index_add(zeros, indices // forms.shape[2], vectors)
        counts = xp.sum(xp.astype(forms[..., 0] != PAD, xp.float32), axis=2)
        scales = xp.rsqrt(xp.maximum(counts, 1))[:, :, None]
        return xp.reshape(sums, [-1, forms.shape[1], width]) * scales, xp.sign(counts)

    def create_recurrence(
        self, features: Features, project_topics: bool
    ) -> tuple[Recurrence, TopicContext]:
        xp, architecture = self.xp, self.settings.architecture
        topics, mask = self._embed_topics(features["forms"])
        part_count = 2 * architecture.layers
        state = [xp.zeros([xp.shape(mask)[0], architecture.units], xp.float32)] * part_count
        if architecture.model == "tav":
            weights = self.select_weights("average/dense/")
            state = attention.compute_average_state(xp, weights, topics, mask, part_count)
        recurrence = create_lstm_stack(xp, self._layer_weights, state, self.fuse_gates)
        if architecture.model != "tav":
            weights, budget = self.select_weights("attention/"), None
            if architecture.model == "mta":
                step_count = features["planned_length"] + 1
                budget = attention.compute_budget(xp, weights, topics, mask, step_count)
            recurrence = attention.create_topic_attention(
                xp, recurrence, weights, topics, mask, budget, project_topics=project_topics
            )
        keys = self._compute_keys(topics, mask) if architecture.copy else mask
        return recurrence, TopicContext(features["forms"], mask, keys, features["requested_length"])

    def _compute_keys(self, topics: Array, mask: Array) -> Array:
        xp = self.xp
        mean = xp.broadcast_to(
            attention.average_topics(xp, topics, mask)[:, None], xp.shape(topics)
        )
        hidden = self.apply_dense(settings.KEY_HIDDEN_LAYER, xp.concat([topics, mean], axis=2))
        keys = topics + self.apply_dense(settings.KEY_OUTPUT_LAYER, xp.relu(hidden))
        return keys * mask[:, :, None]

    def compute_inputs(
        self, vectors: Array, time: Array, checklist: Checklist, context: TopicContext
    ) -> Array:
        """Return `x`, for embedded tokens that follow `time` others."""
        xp, length = self.xp, context.requested_length[:, None]
        count = xp.where(length > 0, xp.maximum(length - time, 0), time)
        decays = xp.exp(-count[:, :, None] / settings.TIME_SCALES)
        is_requested = xp.sign(length)[:, :, None]
        encoding = xp.concat([is_requested * decays, (1 - is_requested) * decays], axis=2)
        x = vectors + 4 * self.apply_dense(settings.LENGTH_EMBEDDING, encoding)
        if self.settings.architecture.copy:
            x += xp.astype(1 - checklist.realized, xp.float32) @ context.keys / 2
        return x

    def score_topics(
        self, layer_name: str, inputs: Array, checklist: Checklist, context: TopicContext
    ) -> Array:
        """Return `s`, `[batch, time, topics]`, for the query that a layer makes of `inputs`."""
        xp, width = self.xp, self.settings.architecture.embedding_size
        query = self.apply_dense(layer_name, inputs)
        status = 2 * checklist.realized + xp.minimum(checklist.position, 1)
        one_hot = xp.astype(status[..., None] == xp.arange(settings.STATUS_COUNT), xp.float32)
        scores = query[..., :width] @ xp.permute_dims(context.keys, [0, 2, 1]) * width**-0.5
        return scores + xp.sum(one_hot * query[:, :, None, width:], axis=3)

    def add_glimpse(self, x: Array, h: Array, checklist: Checklist, context: TopicContext) -> Array:
        """Add the key of the topic that comes next, so that the words before it can agree."""
        if not self.settings.architecture.copy:
            return x
        scores = self.score_topics(settings.GLIMPSE_QUERY, h, checklist, context)
        scores = self.xp.where(context.mask[:, None] > 0, scores, NEG_INF)
        return x + self.xp.softmax(scores) @ context.keys

    def compute_outputs(self, h: Array, x: Array, dropout_mask: Array | None = None) -> Array:
        """Return `o` for arrays with any leading axes; `dropout_mask` is the hidden layer's."""
        xp = self.xp
        hidden = xp.relu(self.apply_dense("hidden", xp.concat([h, x], axis=-1)))
        if dropout_mask is not None:
            hidden *= dropout_mask
        o = self.apply_dense("projection", xp.concat([h, hidden], axis=-1))
        return o * xp.rsqrt(xp.mean(o * o, axis=-1, keepdims=True) + 1e-6)

    def create_step(self, features: Features) -> tuple[StepFunction, Nest]:
        # A search gathers the context for each beam, and projected topics would be far wider.
        recurrence, topic_context = self.create_recurrence(features, project_topics=False)
        xp, output_weights = self.xp, self._full_output_weights

        def run_step(token_ids: Array, state: Nest) -> tuple[Array, Nest, Traces]:
            carry, previous, time, cell_context, context = state
            current = previous.read_token(xp, token_ids, context.forms)
            checklist = Checklist(current.realized[:, None], current.position[:, None])
            vectors = self.embed_tokens(token_ids)[:, None]
            x = self.compute_inputs(vectors, time, checklist, context)
            h, carry, traces = recurrence.step(
                recurrence.project(x[:, 0]), carry, cell_context, recurrence.weights
            )
            o = self.compute_outputs(
                h[:, None], self.add_glimpse(x, h[:, None], checklist, context)
            )
            logits = xp.linear(o[:, 0], *output_weights)
            if self.settings.architecture.copy:
                scores = self.score_topics(settings.COPY_QUERY, o, checklist, context)
                next_forms = checklist.get_next_forms(xp, context.forms)
                logits = add_copy_logits(xp, logits, scores[:, 0], next_forms[:, 0])
            return logits, (carry, current, time + 1, cell_context, context), traces

        checklist = Checklist.create_empty(xp, topic_context.forms)
        time = xp.zeros_like(topic_context.mask[:, :1])
        return run_step, (recurrence.carry, checklist, time, recurrence.context, topic_context)
