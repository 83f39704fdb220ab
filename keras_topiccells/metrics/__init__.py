"""Metrics for generated text. Nothing here imports TensorFlow."""

from keras_topiccells.metrics.polarity import polarity_accuracy
from keras_topiccells.metrics.quality import bleu, diversity, perplexity, topic_coverage
from keras_topiccells.metrics.rnnlg import RNNLGBenchmark
from keras_topiccells.metrics.slots import slot_error
from keras_topiccells.text.topics import missing_topics

__all__ = [
    "RNNLGBenchmark",
    "bleu",
    "diversity",
    "missing_topics",
    "perplexity",
    "polarity_accuracy",
    "slot_error",
    "topic_coverage",
]
