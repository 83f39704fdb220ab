"""What the generators' saved settings have in common."""

from typing import Annotated

import msgspec

from keras_topiccells import checks
from keras_topiccells.text.tokens import Vocabulary

Shapes = dict[str, tuple[int, ...]]
NonNegative = Annotated[int, msgspec.Meta(ge=0)]
EMBEDDINGS = "embedding/embeddings"


class Architecture(msgspec.Struct):
    """The sizes of a network."""

    units: int
    layers: int
    embedding_size: int
    dropout: float

    def __post_init__(self) -> None:
        self.units = checks.check_integer("units", self.units, maximum=4096)
        self.layers = checks.check_integer("layers", self.layers, maximum=8)
        self.embedding_size = checks.check_integer("embedding_size", self.embedding_size, 1, 4096)
        self.dropout = checks.check_number("dropout", self.dropout, below=1.0)

    def get_layer_prefixes(self, prefix: str) -> list[str]:
        """Return the prefix of each recurrent layer's weight names, from the bottom up."""
        return [prefix] if self.layers == 1 else [f"{prefix}cells{i}/" for i in range(self.layers)]

    def get_lstm_shapes(self, prefix: str, input_size: int) -> Shapes:
        return {
            f"{prefix}kernel": (input_size, 4 * self.units),
            f"{prefix}recurrent_kernel": (self.units, 4 * self.units),
            f"{prefix}bias": (4 * self.units,),
        }


class Settings(msgspec.Struct):
    """All that a generator stores besides its tokenizer, vocabulary, weights and history."""

    architecture: Architecture

    def get_weight_shapes(self, vocabulary_size: int) -> Shapes:
        """Return the table of the network's weights. Its names are part of the file format."""
        raise NotImplementedError

    def check_consistency(self, vocabulary: Vocabulary) -> None:
        """Raise ValueError if loaded settings contradict each other or the vocabulary."""
        raise NotImplementedError


def get_dense_shapes(name: str, input_size: int, output_size: int) -> Shapes:
    return {f"{name}/kernel": (input_size, output_size), f"{name}/bias": (output_size,)}
