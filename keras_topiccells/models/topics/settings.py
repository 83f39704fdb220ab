"""The saved settings of a `TopicGenerator`, and the weights that they imply."""

from typing import Annotated

import msgspec
import numpy as np

from keras_topiccells import checks
from keras_topiccells.models.settings import (
    EMBEDDINGS,
    Architecture,
    NonNegative,
    Settings,
    Shapes,
    get_dense_shapes,
)
from keras_topiccells.text.tokens import Vocabulary
from keras_topiccells.text.topic_encoder import INFLECTION_SUFFIXES, PLACEHOLDER_IDS, PLACEHOLDERS
from keras_topiccells.text.topics import CorpusStatistics

TIME_SCALES = 2.0 ** np.arange(-1, 8, dtype=np.float32)  # of the length embedding, in tokens
STATUS_COUNT = 4  # a topic is realized or not, and begun or not
_ATTENTION_UNITS = 64

# The names under which the file format stores these layers.
LENGTH_EMBEDDING = "clock"
KEY_HIDDEN_LAYER, KEY_OUTPUT_LAYER = "pointer/widen", "pointer/narrow"
GLIMPSE_QUERY, COPY_QUERY = "pointer/planner", "pointer/chooser"


class TopicArchitecture(Architecture):
    """`inflections` holds each inflected word's id, its lemma's id and its suffix's index."""

    model: str
    copy: bool
    inflections: list[Annotated[list[NonNegative], msgspec.Meta(min_length=3, max_length=3)]] = []

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.check_choice("model", self.model, ("mta", "tat", "tav"))


class TopicSettings(Settings):
    architecture: TopicArchitecture
    statistics: CorpusStatistics = msgspec.field(name="habits")

    def get_weight_shapes(self, vocabulary_size: int) -> Shapes:
        architecture = self.architecture
        width, units = architecture.embedding_size, architecture.units
        shapes: Shapes = {
            EMBEDDINGS: (vocabulary_size, width),
            "word_bias": (vocabulary_size,),
            "endings": (len(INFLECTION_SUFFIXES), width),
            f"{LENGTH_EMBEDDING}/kernel": (2 * len(TIME_SCALES), width),
            **get_dense_shapes("hidden", units + width, 2 * width),
            **get_dense_shapes("projection", units + 2 * width, width),
        }
        input_size = width if architecture.model == "tav" else 2 * width
        for index, prefix in enumerate(architecture.get_layer_prefixes("cell/")):
            shapes |= architecture.get_lstm_shapes(prefix, units if index else input_size)
        if architecture.model == "tav":
            shapes |= get_dense_shapes("average/dense", width, 2 * architecture.layers * units)
        else:
            shapes |= {
                "attention/query_layer/kernel": (units, _ATTENTION_UNITS),
                "attention/memory_layer/kernel": (width, _ATTENTION_UNITS),
                "attention/v/kernel": (_ATTENTION_UNITS, 1),
            }
        if architecture.model == "mta":
            shapes["attention/u_f/kernel"] = 2 * width, 1
        if architecture.copy:
            shapes |= {
                **get_dense_shapes(KEY_HIDDEN_LAYER, 2 * width, 2 * width),
                **get_dense_shapes(KEY_OUTPUT_LAYER, 2 * width, width),
                **get_dense_shapes(GLIMPSE_QUERY, units, width + STATUS_COUNT),
                **get_dense_shapes(COPY_QUERY, width, width + STATUS_COUNT),
            }
        return shapes

    def check_consistency(self, vocabulary: Vocabulary) -> None:
        statistics = self.statistics
        if vocabulary.encode(PLACEHOLDERS) != list(PLACEHOLDER_IDS):
            raise ValueError("`vocabulary` must hold the placeholders of the topics")
        lengths = *statistics.median_lengths, statistics.max_length, statistics.no_repeat_ngram_size
        if not statistics.median_lengths or min(lengths) < 0:
            raise ValueError("the lengths in `habits` must be present and not negative")
        limits = len(vocabulary), len(vocabulary), len(INFLECTION_SUFFIXES)
        if (np.reshape(self.architecture.inflections, (-1, 3)) >= limits).any():
            raise ValueError("`inflections` must hold ids of the vocabulary")
