"""The saved settings of an `ActGenerator`, and the weights that they imply."""

import msgspec

from keras_topiccells.models.settings import (
    EMBEDDINGS,
    Architecture,
    NonNegative,
    Settings,
    Shapes,
    get_dense_shapes,
)
from keras_topiccells.text.delexicalization import format_placeholder
from keras_topiccells.text.inventory import Inventory
from keras_topiccells.text.tokens import Vocabulary


class ActArchitecture(Architecture):
    """More than one layer makes the paper's deep model; `backward` adds its backward model."""

    backward: bool


class ActSettings(Settings):
    architecture: ActArchitecture
    inventory: Inventory
    max_text_length: NonNegative = msgspec.field(name="longest")  # in training, in tokens

    @property
    def gated_size(self) -> int:
        """The number of entries, at the end of the action vector, that the reading gate decays."""
        return max(len(self.inventory.features), 1)

    def get_weight_shapes(self, vocabulary_size: int) -> Shapes:
        architecture, action_size = self.architecture, len(self.inventory.labels)
        width, units = architecture.embedding_size, architecture.units
        output_size = architecture.layers * units
        shapes: Shapes = {EMBEDDINGS: (vocabulary_size, width)}
        for direction in ("forward", "backward") if architecture.backward else ("forward",):
            prefixes = architecture.get_layer_prefixes(f"{direction}/cell/cell/")
            for index, prefix in enumerate(prefixes):
                shapes |= {
                    **architecture.get_lstm_shapes(prefix, width + units if index else width),
                    f"{prefix}action_kernel": (action_size, units),
                    f"{prefix}action_gate_kernel": (action_size, 4 * units),
                }
            shapes |= {
                **get_dense_shapes(f"{direction}/cell/gate/w_wr", width, self.gated_size),
                f"{direction}/cell/gate/w_hr/kernel": (output_size, self.gated_size),
                f"{direction}/cell/gate/w_dr/kernel": (action_size, self.gated_size),
                **get_dense_shapes(f"{direction}/projection", output_size, width),
                f"{direction}/word_bias": (vocabulary_size,),
            }
        return shapes

    def check_consistency(self, vocabulary: Vocabulary) -> None:
        inventory = self.inventory
        if not all(format_placeholder(slot) in vocabulary for slot in inventory.slots):
            raise ValueError("`vocabulary` must hold a placeholder for each slot")
        if len(inventory.length_weights) != len(inventory.labels):
            raise ValueError("`lengths` must have one value for each entry of the action vector")
        for slot, classifier in inventory.classifiers.items():
            classes, triggers = classifier.classes, classifier.triggers
            sizes = {len(classes), *map(len, classifier.weights.values())}
            if classes[:1] != [""] or len(sizes) > 1 or not all(map(str.split, triggers)):
                raise ValueError(f"the cues of {slot!r} need anchors and a weight for each value")
