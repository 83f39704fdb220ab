"""From a call of `train` or `fit` to a trained and saved generator."""

import inspect
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, ClassVar, Generic, TypeVar

import msgspec
import numpy as np

from keras_topiccells.backend.compat import KERAS_3, keras
from keras_topiccells.models.corpus import Pair, parse_pairs
from keras_topiccells.models.generator import Generator
from keras_topiccells.models.network import Example
from keras_topiccells.models.options import check_option_names
from keras_topiccells.models.settings import EMBEDDINGS, Settings
from keras_topiccells.paths import PathLike
from keras_topiccells.text.files import Source, read_rows
from keras_topiccells.text.learning.tokenizer import learn_tokenizer
from keras_topiccells.text.learning.vectors import read_vectors
from keras_topiccells.text.rows import Row
from keras_topiccells.text.tokens import UNKNOWN, Tokenizer, Vocabulary
from keras_topiccells.training import output, workers
from keras_topiccells.training.backup import Backup, compute_digest
from keras_topiccells.training.initialization import initialize_weights, insert_word_vectors
from keras_topiccells.training.loop import TrainingLoop
from keras_topiccells.training.model import TrainableModel
from keras_topiccells.training.options import Schedule, TrainingOptions
from keras_topiccells.training.progress import ProgressBar
from keras_topiccells.training.replay import Replay, create_replay
from keras_topiccells.training.validation_split import split_pairs

GeneratorType = TypeVar("GeneratorType", bound=Generator)


class Trainer(ABC, Generic[GeneratorType]):
    """Trains one generator. A subclass supplies what is particular to its kind."""

    model_class: ClassVar[type[TrainableModel]]
    augments_each_epoch: ClassVar[bool] = False  # whether `augment_pairs` runs for every epoch

    def __init__(self, generator: GeneratorType) -> None:
        self.generator = generator

    @classmethod
    def train_new_generator(
        cls,
        generator_class: type[GeneratorType],
        data: Source,
        texts: Source | None,
        word_vectors: PathLike | None,
        arguments: Mapping[str, Any],
    ) -> GeneratorType:
        model_option_names = list(inspect.signature(cls.create_settings).parameters)[2:]
        options = _create_options(arguments, model_option_names)
        model_options = {name: arguments[name] for name in model_option_names if name in arguments}
        pairs, validation_rows = _read_data(data, texts, options, generator_class.parse_input)
        tokenizer, vocabulary, settings = cls.create_settings(
            pairs, learn_tokenizer(text for _, text in pairs), **model_options
        )
        shapes = settings.get_weight_shapes(len(vocabulary))
        weights = initialize_weights(shapes, np.random.default_rng(options.seed))
        vectors = {} if word_vectors is None else read_vectors(word_vectors, vocabulary)
        if vectors:
            insert_word_vectors(weights[EMBEDDINGS], vectors)
        generator = generator_class(tokenizer, vocabulary, settings, weights)
        # New weights follow from the seed, but their last bits may differ between machines.
        cls(generator)._train_on_pairs(pairs, validation_rows, options, vectors.values())
        return generator

    def continue_training(
        self, data: Source, texts: Source | None, arguments: Mapping[str, Any]
    ) -> None:
        generator, options = self.generator, _create_options(arguments)
        pairs, validation_rows = _read_data(data, texts, options, generator.parse_supported_input)
        ids = [token_id for example in generator.encode_pairs(pairs) for token_id in example.ids]
        if ids.count(UNKNOWN) > 0.1 * len(ids):
            warnings.warn(
                f"{ids.count(UNKNOWN) / len(ids):.0%} of these texts' tokens are not in the "
                "vocabulary, which cannot grow. To use them, train a new model on all the data.",
                stacklevel=3,
            )
        self._train_on_pairs(pairs, validation_rows, options, generator.network.weights.values())

    def _train_on_pairs(
        self,
        pairs: list[Pair],
        validation_rows: list[Row],
        options: TrainingOptions,
        initial_weights: Iterable[object],
    ) -> None:
        generator, history = self.generator, self.generator.history
        keras.utils.set_random_seed(options.seed)
        rng = np.random.default_rng([options.seed, len(history.epochs)])
        replay = (
            create_replay(generator, pairs, self.sample_conditions, rng)
            if history.epochs
            else Replay()
        )
        if validation_rows:  # a row that this model cannot score does not prevent training
            validation_pairs, _ = parse_pairs(
                validation_rows, generator.parse_supported_input, True
            )
        else:
            pairs, validation_pairs = split_pairs(pairs, options.validation_split, self.get_strata)

        def draw_examples() -> list[Example]:
            return self.augment_pairs(replay.mix_pairs(pairs, rng), rng)

        examples = draw_examples()
        schedule, backup = options.override_schedule(self.create_schedule(examples)), None
        if options.backup is not None or workers.count_workers() > 1:
            model_settings = msgspec.to_builtins(generator.settings), generator.vocabulary.tokens
            fingerprint = {
                "the generation of Keras": str(KERAS_3),
                "the training data": compute_digest(pairs),
                "the validation data": compute_digest(validation_pairs),
                "`seed`": str(options.seed),
                "the model's options": compute_digest(model_settings),
                "the initial weights": compute_digest(initial_weights),
                **{f"`{name}`": str(value) for name, value in asdict(schedule).items()},
            }
            workers.check_workers_agree(fingerprint)
            # The chief's option applies, as only the chief has the file.
            if path := workers.run_on_chief(lambda: os.fsencode(options.backup or "")):
                backup = Backup(os.fsdecode(path), options.backup_every, fingerprint)
        model = self.model_class(generator)
        loop = TrainingLoop(
            model,
            examples,
            generator.encode_pairs(validation_pairs) if validation_pairs else [],
            schedule,
            history,
            rng,
            [
                *options.callbacks,
                *([ProgressBar()] if options.verbose and workers.is_chief() else []),
            ],
            draw_examples if self.augments_each_epoch or replay.count else None,
            backup,
        )
        loop.run_training()
        generator.network = model.export_network()
        out = options.out
        workers.run_on_chief(
            lambda: None if out is None else output.save_trained_generator(generator, out)
        )
        if backup and not history.interrupted:
            backup.remove_file()

    @staticmethod
    @abstractmethod
    def create_settings(
        pairs: Sequence[Pair], tokenizer: Tokenizer
    ) -> tuple[Tokenizer, Vocabulary, Settings]:
        """Describe a new generator for `pairs`. A subclass adds model options as arguments."""

    @abstractmethod
    def augment_pairs(self, pairs: Sequence[Pair], rng: np.random.Generator) -> list[Example]:
        """Encode the training examples, with random augmentation."""

    @abstractmethod
    def create_schedule(self, examples: Sequence[Example]) -> Schedule:
        """Return the default schedule for one epoch's examples."""

    @abstractmethod
    def sample_conditions(self, count: int, rng: np.random.Generator) -> list:
        """Return random conditions for replay, which together exercise the whole model."""

    def get_strata(self, condition: Any) -> Iterable[Hashable]:
        """Return the classes of a condition. Validation takes under half the pairs of each."""
        return ()


def _create_options(
    arguments: Mapping[str, Any], model_option_names: Sequence[str] = ()
) -> TrainingOptions:
    names = TrainingOptions.__dataclass_fields__
    check_option_names(arguments, [*names, *model_option_names])
    return TrainingOptions(**{x: arguments[x] for x in names if arguments.get(x) is not None})


def _read_data(
    data: Source, texts: Source | None, options: TrainingOptions, parse: Callable[[object], Any]
) -> tuple[list[Pair], list[Row]]:
    """Return the training pairs and the validation rows, after all checks that can fail early."""
    workers.check_strategy()
    workers.run_on_chief(lambda: output.check_output_paths(options.out, options.backup))

    def read_source(source: Source, source_texts: Source | None) -> list[Row]:
        columns = options.input_column, options.text_column
        return read_rows(source, source_texts, *columns, encoding=options.encoding)

    pairs, _ = parse_pairs(read_source(data, texts), parse, options.skip_bad_rows)
    return pairs, [] if options.valid is None else read_source(options.valid, options.valid_texts)
