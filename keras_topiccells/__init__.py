"""Keras recurrent cells for constrained text generation and for very long sequences."""

import importlib
from typing import Any

from keras_topiccells import registration
from keras_topiccells.backend.availability import require_tensorflow

# Names load on first use, so that only the code that needs TensorFlow imports it.
_EXPORTS = {
    "cells": [
        "ElmanCell",
        "IndRNNCell",
        "SCLSTMCell",
        "FusableCell",
        "Product",
        "Recurrence",
        "Step",
    ],
    "wrappers": [
        "ActionWrapper",
        "ReadingGate",
        "semantic_cost",
        "TopicAttentionWrapper",
        "MTAWrapper",
        "TopicAttention",
        "TopicAverage",
        "attention_sum_cost",
    ],
    "layers": [
        "FusedRNN",
        "SCLSTM",
        "MTALSTM",
        "IndRNN",
        "ElmanRNN",
        "DeepIndRNN",
        "SequenceNormalization",
        "EncoderDecoder",
        "Bundle",
    ],
    "decoding": ["Decoder", "Decoded", "Item"],
    "models": ["ActGenerator", "TopicGenerator", "load"],
    "plots": ["plot_history", "plot_memory", "plot_traces"],
}
_PACKAGES = ("metrics", "models", "text")  # so that `ktc.metrics.bleu` needs no second import
_TENSORFLOW_PACKAGES = ("cells", "wrappers", "layers")
_PACKAGE_BY_NAME = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_PACKAGE_BY_NAME)

registration.register_layers_once_keras_is_loaded()


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _PACKAGE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _PACKAGE_BY_NAME[name] in _TENSORFLOW_PACKAGES:
        require_tensorflow(name)
    return getattr(importlib.import_module(f"{__name__}.{_PACKAGE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
