"""The generators: text in, text out. They run on NumPy, and import no framework."""

from keras_topiccells.models.acts.generator import ActGenerator
from keras_topiccells.models.loading import load
from keras_topiccells.models.results import Generation, Generations, Output, Scores
from keras_topiccells.models.topics.generator import TopicGenerator

__all__ = [
    "ActGenerator",
    "Generation",
    "Generations",
    "Output",
    "Scores",
    "TopicGenerator",
    "load",
]
