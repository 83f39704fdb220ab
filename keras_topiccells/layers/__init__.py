"""Keras layers and models that run cells over whole sequences, and `Bundle`, which saves them."""

from keras_topiccells.layers.bundle import Bundle
from keras_topiccells.layers.conditioned import MTALSTM, SCLSTM
from keras_topiccells.layers.deep_indrnn import DeepIndRNN
from keras_topiccells.layers.encoder_decoder import EncoderDecoder
from keras_topiccells.layers.fused import FusedRNN
from keras_topiccells.layers.named import ElmanRNN, IndRNN
from keras_topiccells.layers.normalization import SequenceNormalization

__all__ = [
    "MTALSTM",
    "SCLSTM",
    "Bundle",
    "DeepIndRNN",
    "ElmanRNN",
    "EncoderDecoder",
    "FusedRNN",
    "IndRNN",
    "SequenceNormalization",
]
