"""Training a `TopicGenerator`."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import cast

import numpy as np
import tensorflow as tf

from keras_topiccells.models.corpus import Pair
from keras_topiccells.models.network import Example
from keras_topiccells.models.topics.checklist import Checklist, add_copy_logits
from keras_topiccells.models.topics.generator import TopicGenerator, Topics
from keras_topiccells.models.topics.network import TopicNetwork
from keras_topiccells.models.topics.settings import COPY_QUERY, TopicArchitecture, TopicSettings
from keras_topiccells.text.tokens import PAD, Tokenizer, Vocabulary
from keras_topiccells.text.topic_encoder import PLACEHOLDER_IDS, PLACEHOLDERS, find_inflections
from keras_topiccells.text.topics import CorpusStatistics, InflectionIndex
from keras_topiccells.training.losses import sample_candidates, sum_token_losses
from keras_topiccells.training.model import TrainableModel
from keras_topiccells.training.options import Schedule
from keras_topiccells.training.trainer import Trainer

# Up to this many tokens of text: the units, embedding size, dropout and a word's minimum count.
_DEFAULT_SIZES = (
    (30_000, 96, 64, 0.2, 1),
    (300_000, 192, 128, 0.25, 2),
    (math.inf, 256, 192, 0.2, 3),
)
_LENGTH_REQUEST_FRACTION = 0.3  # of the training examples, which are conditioned on their length
_MIN_STEPS = 500
_MIN_FURTHER_STEPS, _MAX_FURTHER_EPOCHS = 100, 12
_MAX_BATCH_TOKENS = 4096


class TopicModel(TrainableModel):
    """Cross-entropy, by a sampled softmax in training. There is no penalty."""

    def apply_dropout(self, values: tf.Tensor) -> tf.Tensor:
        """Use one mask for all time steps, which takes far fewer random numbers."""
        shape = [tf.shape(values)[0], *[1] * (values.shape.rank - 2), values.shape[-1]]
        return values * self.draw_dropout_mask(shape)

    def call(
        self, batch: dict[str, tf.Tensor], training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        network = cast(TopicNetwork, self.create_network(training))
        xp, architecture = network.xp, network.settings.architecture
        ids, targets, forms = batch["inputs"], batch["targets"], batch["forms"]
        (batch_size, length), mask = tf.unstack(tf.shape(ids)), targets != PAD
        sequence_shape = [batch_size, length, architecture.embedding_size]
        recurrence, context = network.create_recurrence(batch, project_topics=True)
        checklist = scan_checklist(network, ids, forms)
        vectors = tf.reshape(network.embed_tokens(tf.reshape(ids, [-1])), sequence_shape)
        time = tf.range(length, dtype=tf.float32)[None]
        x = network.compute_inputs(network.apply_dropout(vectors), time, checklist, context)
        h = network.apply_dropout(self.unroll_recurrence(recurrence, x, mask, training))
        x = network.add_glimpse(x, h, checklist, context)

        indices = xp.flatnonzero(tf.reshape(mask, [-1]))

        def gather_tokens(values: tf.Tensor) -> tf.Tensor:
            """Drop the padded positions, which the large matrix multiplications then skip."""
            return tf.gather(tf.reshape(values, [-1, *values.shape[2:]]), indices)

        dropout_mask = None
        if training and architecture.dropout:
            masks = self.draw_dropout_mask([batch_size, 2 * architecture.embedding_size])
            dropout_mask = tf.gather(masks, indices // length)
        o = network.compute_outputs(gather_tokens(h), gather_tokens(x), dropout_mask)
        word_ids, corrections = tf.range(network.weights["word_bias"].shape[0]), 0.0
        if training:
            word_ids, new_ids, corrections = sample_candidates(
                word_ids.shape[0], [targets, forms], self.random
            )
            targets, forms = tf.gather(new_ids, targets), tf.gather(new_ids, forms)
        kernel, bias = network.compute_output_weights(word_ids)
        logits = xp.linear(o, kernel, bias + corrections)
        if architecture.copy:
            o = tf.scatter_nd(indices[:, None], o, [batch_size * length, o.shape[1]])
            scores = network.score_topics(
                COPY_QUERY, tf.reshape(o, sequence_shape), checklist, context
            )
            next_forms = gather_tokens(checklist.get_next_forms(xp, forms))
            logits = add_copy_logits(xp, logits, gather_tokens(scores), next_forms)
        losses = sum_token_losses(logits, targets, indices)
        return losses, tf.zeros_like(losses)


def scan_checklist(network: TopicNetwork, ids: tf.Tensor, forms: tf.Tensor) -> Checklist:
    """Return the checklist after each of `[batch, time]` tokens."""
    steps = tf.scan(
        lambda checklist, token_ids: checklist.read_token(network.xp, token_ids, forms),
        tf.transpose(ids),
        Checklist.create_empty(network.xp, forms),
    )
    return Checklist(*(tf.transpose(part, [1, 0, 2]) for part in steps))


class TopicTrainer(Trainer[TopicGenerator]):
    model_class, augments_each_epoch = TopicModel, True

    @staticmethod
    def create_settings(
        pairs: Sequence[Pair[Topics]],
        tokenizer: Tokenizer,
        model: str = "mta",
        units: int | None = None,
        layers: int = 1,
        embedding_size: int | None = None,
        dropout: float | None = None,
        copy: bool = True,
    ) -> tuple[Tokenizer, Vocabulary, TopicSettings]:
        """Sizes left at None follow from the amount of text."""
        texts, split_topic = [tokenizer.split(text) for _, text in pairs], cache(tokenizer.split)
        topics = [list(map(split_topic, condition)) for condition, _ in pairs]
        token_count = sum(map(len, texts))
        _, *defaults, min_count = next(row for row in _DEFAULT_SIZES if token_count <= row[0])
        # Topics count as text: a theme, or a verb's base form, may never occur in it. Their
        # inflected forms are kept however rare, as they share a vector.
        words = chain(texts, *topics, [_find_inflected_forms(topics, texts)] * min_count)
        vocabulary = Vocabulary.from_corpus(words, min_count, reserved=PLACEHOLDERS)
        architecture = TopicArchitecture(
            int(defaults[0]) if units is None else units,
            layers,
            int(defaults[1]) if embedding_size is None else embedding_size,
            defaults[2] if dropout is None else dropout,
            model,
            bool(copy),
            find_inflections(vocabulary),
        )
        statistics = CorpusStatistics.from_corpus(topics, texts)
        return tokenizer, vocabulary, TopicSettings(architecture, statistics)

    def augment_pairs(
        self, pairs: Sequence[Pair[Topics]], rng: np.random.Generator
    ) -> list[Example]:
        counts = Counter(topic for topics, _ in pairs for topic in topics)
        topic_count, examples = max(len(topics) for topics, _ in pairs), []
        for topics, text in pairs:
            # Topics are sometimes encoded as unknown; rare ones most often, as new ones are rare.
            copied_topics = topics if self.generator.settings.architecture.copy else ()
            unknown = [x for x in copied_topics if rng.random() < 0.01 + 1 / (2 + counts[x])]
            request_length = rng.random() < _LENGTH_REQUEST_FRACTION
            examples.append(
                self.generator.encode_example(topics, text, topic_count, unknown, request_length)
            )
        return examples

    def create_schedule(self, examples: Sequence[Example]) -> Schedule:
        max_batch_size = _MAX_BATCH_TOKENS / np.mean([len(ids) + 1 for ids, _ in examples])
        batch_size = int(min(np.clip(math.sqrt(len(examples)) / 3, 16, 128), max_batch_size))
        if self.generator.history.epochs:
            epochs = max(8, math.ceil(_MIN_FURTHER_STEPS * batch_size / len(examples)))
            return Schedule(min(epochs, _MAX_FURTHER_EPOCHS), batch_size, 0.001, burn_in=0.5)
        epochs = math.ceil(_MIN_STEPS / math.ceil(len(examples) / batch_size))
        return Schedule(max(8, epochs), batch_size, 0.004, weight_decay=0.1, burn_in=0.5)

    def sample_conditions(self, count: int, rng: np.random.Generator) -> list[Topics]:
        tokens = self.generator.vocabulary.tokens[PLACEHOLDER_IDS.stop :]
        words = np.array([token for token in tokens if token.isalnum()] or tokens, object)
        max_topic_count = len(self.generator.settings.statistics.median_lengths)
        sizes = rng.integers(max_topic_count, size=count) + 1
        return [tuple(dict.fromkeys(rng.choice(words, size))) for size in sizes]


def _find_inflected_forms(topics: list[list[list[str]]], texts: list[list[str]]) -> list[str]:
    """Return the other forms that the topics' tokens have in the texts."""
    index = InflectionIndex(dict.fromkeys(chain(*texts)))
    tokens = dict.fromkeys(token for condition in topics for topic in condition for token in topic)
    return [form for token in tokens for form in index.find_forms(token) if form != token]
