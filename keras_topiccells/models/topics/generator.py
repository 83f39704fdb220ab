"""The generator from topic words or phrases to text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from keras_topiccells import checks, metrics
from keras_topiccells.decoding import Item
from keras_topiccells.models.corpus import Pair
from keras_topiccells.models.generator import Generator
from keras_topiccells.models.network import Example, Features, stack_features
from keras_topiccells.models.options import MAX_OUTPUT_TOKENS, MAX_TEXT_TOKENS, GenerationOptions
from keras_topiccells.models.results import Output
from keras_topiccells.models.search import Hypothesis, Search
from keras_topiccells.models.topics.network import TopicNetwork
from keras_topiccells.models.topics.settings import TopicSettings
from keras_topiccells.text.acts import is_act
from keras_topiccells.text.topic_encoder import PLACEHOLDER_IDS, TopicEncoder, list_id_sequences
from keras_topiccells.text.topics import missing_topics, parse_topics

Topics = tuple[str, ...]
_LENGTH_TOLERANCE = 0.15  # relative to the requested length
_MIN_LENGTH_PER_REQUIRED_TOKEN = 1.5


@dataclass(frozen=True)
class TopicOptions(GenerationOptions):
    """The options of `TopicGenerator.generate`.

    Attributes:
        length: the number of tokens to aim at. Without it, a sentence ends where the model ends
            it, and a long-form text is about as long as those in training.
        require_topics: make every topic appear; by default, if the training texts did.
    """

    length: int | None = None
    require_topics: bool | None = None

    def check_values(self) -> None:
        super().check_values()
        checks.check_optional_type("require_topics", self.require_topics, bool)
        limits = max(1, self.min_length), min(self.max_length, MAX_TEXT_TOKENS)
        checks.check_optional_integer("length", self.length, *limits)


class TopicGenerator(Generator[Topics, TopicSettings]):
    """Generates a text about some topics, by MTA, TAT or TAV (Feng et al. 2018).

    The model options of `train` are `model`, `units`, `layers`, `embedding_size`, `dropout` and
    `copy`.
    """

    kind, settings_class, network_class = "topics", TopicSettings, TopicNetwork
    options_class, trainer_name = TopicOptions, "keras_topiccells.training.topics:TopicTrainer"

    @cached_property
    def _encoder(self) -> TopicEncoder:
        return TopicEncoder(self.tokenizer, self.vocabulary)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_encoder"}  # a cache

    @staticmethod
    def parse_input(value: object) -> Topics:
        if isinstance(value, str) and "=" in value and is_act(value):
            raise ValueError(f"{value!r:.60} is a dialogue act, but this model takes topics.")
        return parse_topics(value)

    def encode_pairs(self, pairs: Sequence[Pair[Topics]]) -> list[Example]:
        topic_count = max(len(topics) for topics, _ in pairs)
        return [self.encode_example(topics, text, topic_count) for topics, text in pairs]

    def encode_example(
        self,
        topics: Topics,
        text: str,
        topic_count: int,
        unknown_topics: Sequence[str] = (),
        request_length: bool = False,
    ) -> Example:
        """Encode a pair, padded to `topic_count` topics.

        Args:
            unknown_topics: are encoded as if the vocabulary lacked them.
            request_length: condition on the text's length.
        """
        forms = self._encoder.encode_topics(topics, topic_count, unknown_topics)
        ids = self._encoder.encode_text(
            text, topics if self.settings.architecture.copy else (), forms
        )
        return Example(ids, self._create_features(topics, forms, len(ids) * request_length))

    def _create_features(self, topics: Topics, forms: np.ndarray, length: int) -> Features:
        planned_length = length or self.settings.statistics.get_median_length(len(topics))
        return {
            "forms": forms,
            "requested_length": np.array(length, np.float32),
            "planned_length": np.array(planned_length, np.float32),
        }

    def get_default_options(self) -> dict[str, Any]:
        statistics = self.settings.statistics
        return {
            "max_length": MAX_OUTPUT_TOKENS,
            "no_repeat_ngram": statistics.no_repeat_ngram_size,
            # The likeliest long-form text repeats a few words.
            "repetition_penalty": 1.5 if statistics.is_long_form else 1.0,
        }

    def generate_outputs(self, conditions: Sequence[Topics], search: Search) -> list[list[Output]]:
        return search.map_distinct(lambda batch: self._generate_batch(batch, search), conditions)

    def _generate_batch(self, batch: Sequence[Topics], search: Search) -> list[list[Output]]:
        options, topic_count = cast(TopicOptions, search.options), max(map(len, batch))
        features, constraints, min_lengths, max_lengths = [], [], [], []
        for topics in batch:
            forms = self._encoder.encode_input_topics(topics, topic_count)
            items, required_length = self._create_constraints(topics, forms, search)
            length, min_length, max_length = self._choose_lengths(len(topics), options)
            max_length = max(
                max_length, math.ceil(_MIN_LENGTH_PER_REQUIRED_TOKEN * required_length)
            )
            features.append(self._create_features(topics, forms, length))
            constraints.append(items)
            min_lengths.append(min_length)
            max_lengths.append(min(max_length, options.max_length))
        step = self.network.create_step(stack_features(features))
        pools = search.decode_batch(
            *step, constraints, options.n_best, options.beam_width, min_lengths, max_lengths
        )
        return [
            [self._create_output(topics, x) for x in pool] for topics, pool in zip(batch, pools)
        ]

    def _choose_lengths(self, topic_count: int, options: TopicOptions) -> tuple[int, int, int]:
        """Return the length to request (0 for none), the minimum and the maximum length."""
        statistics, length = self.settings.statistics, options.length
        is_bounded = options.max_length < MAX_OUTPUT_TOKENS
        if statistics.is_long_form and not (
            is_bounded or options.min_length > 1 or options.mode == "sample"
        ):
            # The likeliest long-form text is far shorter than a typical one.
            length = length or statistics.get_median_length(topic_count)
        if length:
            tolerance = int(_LENGTH_TOLERANCE * length)
            return length, max(options.min_length, length - tolerance), length + tolerance
        default_max_length = max(statistics.max_length, 2 * options.min_length)
        return 0, options.min_length, options.max_length if is_bounded else default_max_length

    def _create_constraints(
        self, topics: Topics, forms: np.ndarray, search: Search
    ) -> tuple[list[Item], int]:
        """Return the lexical constraints, and the fewest tokens that satisfy them and the prefix.

        A topic that is banned or does not fit is not required, and so is reported in `missing`.
        """
        options, items, length = cast(TopicOptions, search.options), [], len(search.prefix_ids)
        is_required = options.require_topics
        if is_required is None:
            is_required = self.settings.statistics.mentions_topics
        for topic, sequences in zip(topics, map(list_id_sequences, forms)):
            if sequences[0][0] in PLACEHOLDER_IDS and not (
                self.settings.architecture.copy and search.allows_text(topic)
            ):
                items.append(Item(sequences, 0, 0))
                continue
            sequences = list(filter(search.allows_ids, sequences))
            if is_required and sequences and length + len(sequences[0]) <= options.max_length:
                items.append(Item(sequences))
                length += len(sequences[0])
        return items, length

    def _create_output(self, topics: Topics, hypothesis: Hypothesis) -> Output:
        tokens = self._encoder.decode_ids(hypothesis.ids, topics)
        text = self.tokenizer.join(tokens)
        trace = {name: values[:, : len(topics)] for name, values in hypothesis.traces.items()}
        missing = missing_topics(topics, text)
        return Output(text, hypothesis.score, missing, tokens, trace, topics)

    def compute_metrics(
        self, conditions: Sequence[Topics], outputs: Sequence[Output], usable_fraction: float
    ) -> dict[str, float]:
        coverage = metrics.topic_coverage(conditions, [output.text for output in outputs])
        return {"topic_coverage": usable_fraction * coverage}
