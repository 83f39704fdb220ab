"""Opening a saved generator."""

import msgspec

from keras_topiccells.models import archive
from keras_topiccells.models.acts.generator import ActGenerator
from keras_topiccells.models.generator import Description, Generator
from keras_topiccells.models.topics.generator import TopicGenerator
from keras_topiccells.paths import PathLike
from keras_topiccells.text.tokens import Vocabulary

_GENERATOR_CLASSES: dict[str, type[Generator]] = {
    each.kind: each for each in (ActGenerator, TopicGenerator)
}


def load(path: PathLike) -> Generator:
    """Open a saved generator. It needs no TensorFlow, and runs no code from the file.

    The settings are checked against the arrays' headers before any array is read.
    """
    with archive.open_archive(path) as (fields, file):
        description = msgspec.convert(fields, Description)
        generator_class = _GENERATOR_CLASSES[description.kind]
        settings = msgspec.convert(description.settings, generator_class.settings_class)
        vocabulary = Vocabulary(description.vocabulary)
        settings.check_consistency(vocabulary)
        weights = archive.read_weights(file, settings.get_weight_shapes(len(vocabulary)))
    return generator_class(
        description.tokenizer, vocabulary, settings, weights, description.history
    )
