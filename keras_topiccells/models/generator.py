"""What both generators do: train, generate, evaluate and save."""

import os
import pkgutil
import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Annotated, Any, ClassVar, Generic, Literal, Self

import msgspec

from keras_topiccells import checks, metrics, paths
from keras_topiccells.backend.availability import require_tensorflow
from keras_topiccells.backend.types import Weights
from keras_topiccells.models import archive
from keras_topiccells.models.corpus import Condition, Pair, parse_pairs
from keras_topiccells.models.history import History
from keras_topiccells.models.network import Example, Network, SettingsType, stack_features
from keras_topiccells.models.options import GenerationOptions
from keras_topiccells.models.results import Generation, Generations, Output, Scores
from keras_topiccells.models.search import Search, score_sequences
from keras_topiccells.models.settings import Settings
from keras_topiccells.text.files import Source, read_inputs, read_rows
from keras_topiccells.text.rows import Row, parse_inputs
from keras_topiccells.text.tokens import Tokenizer, Vocabulary

_SCORING_BATCH_SIZE = 256


class Description(msgspec.Struct):
    """The JSON member of a saved generator."""

    kind: Literal["acts", "topics"]
    settings: dict[str, Any]
    tokenizer: Tokenizer
    vocabulary: list[Annotated[str, msgspec.Meta(min_length=1)]]
    history: History


class Generator(ABC, Generic[Condition, SettingsType]):
    """Turns a condition, such as a dialogue act or some topics, into text.

    A generator holds only NumPy arrays and plain values. It can be pickled, copied, used after
    `fork` and shared by threads.

    Attributes:
        tokenizer, vocabulary: convert between text and token ids.
        history: the losses of each epoch so far.
    """

    kind: ClassVar[Any]  # the subclass's name in a saved file
    settings_class: ClassVar[type[Settings]]
    network_class: ClassVar[type[Network]]
    options_class: ClassVar[type[GenerationOptions]] = GenerationOptions
    trainer_name: ClassVar[str]  # of a `training.trainer.Trainer`, which is imported on demand

    def __init__(
        self,
        tokenizer: Tokenizer,
        vocabulary: Vocabulary,
        settings: SettingsType,
        weights: Weights,
        history: History | None = None,
    ) -> None:
        self.tokenizer, self.vocabulary, self.settings = tokenizer, vocabulary, settings
        self.network, self.history = self.network_class(settings, weights), history or History()

    @classmethod
    def train(
        cls,
        data: Source,
        texts: Source | None = None,
        *,
        word_vectors: paths.PathLike | None = None,
        **options: Any,
    ) -> Self:
        """Create a generator from examples. Ctrl-C ends training and keeps the best epoch so far.

        It needs TensorFlow. Within a strategy's scope, the replicas share each batch.

        Args:
            data: (input, text) pairs, or the path of a data file.
            texts: the texts, if `data` holds only the inputs.
            word_vectors: a word2vec or GloVe text file that initializes the embeddings.
            **options: the fields of `training.options.TrainingOptions`, and the model's options.
        """
        return cls._import_trainer().train_new_generator(cls, data, texts, word_vectors, options)

    def fit(self, data: Source, texts: Source | None = None, **options: Any) -> Self:
        """Continue training, with the options of `train` but the model's. The vocabulary stays."""
        self._import_trainer()(self).continue_training(data, texts, options)
        return self

    @classmethod
    def _import_trainer(cls) -> Any:
        require_tensorflow("Training")
        return pkgutil.resolve_name(cls.trainer_name)

    def generate(
        self,
        inputs: Any,
        *,
        input_column: str | Sequence[str] | None = None,
        errors: str | None = None,
        encoding: str | None = None,
        **options: Any,
    ) -> Generations:
        """Generate texts for each input, in order.

        Args:
            inputs: a list of inputs, one input as a string or a dict, or a `pathlib.Path` to a
                data file or to a file with one input a line.
            errors: "raise" stops at a bad input; "keep" gives its result an `error` and continues.
                The default is "keep" for a file and "raise" otherwise.
            encoding: of the file; UTF-8 by default.
            **options: the fields of `options_class`.
        """
        errors = errors or ("keep" if isinstance(inputs, os.PathLike) else "raise")
        checks.check_choice("errors", errors, ("raise", "keep"))
        search, rows = self._create_search(options), read_inputs(inputs, input_column, encoding)
        generations = Generations(Generation(row.input) for row in rows)
        indices = [index for index, row in enumerate(rows) if not row.is_blank]
        results = parse_inputs([rows[index] for index in indices], self.parse_supported_input)
        conditions = {}  # by row index
        for index, result in zip(indices, results):
            if not isinstance(result, ValueError):
                conditions[index] = result
            elif errors == "raise":
                raise result
            else:
                generations[index] = Generation(rows[index].input, error=str(result))

        @cache
        def trace_outputs(indices: tuple[int, ...]) -> dict[int, list[Output]]:
            traced = self._create_search({**options, "seed": search.options.seed, "trace": True})
            return dict(
                zip(indices, self.generate_outputs([conditions[i] for i in indices], traced))
            )

        def retrace_row(index: int) -> list[Output]:
            is_sampled = search.options.mode == "sample"  # samples depend on the rest of the batch
            return trace_outputs(tuple(conditions) if is_sampled else (index,))[index]

        for index, outputs in zip(
            conditions, self.generate_outputs([*conditions.values()], search)
        ):
            generations[index] = Generation(
                rows[index].input, outputs, None, partial(retrace_row, index)
            )
        return generations

    def _create_search(self, arguments: Mapping[str, Any]) -> Search:
        """Validate the options. Sampling always gets a seed, so that it can be retraced."""
        options = self.options_class.from_arguments(self.get_default_options(), arguments)
        if options.mode == "sample" and options.seed is None:
            options = replace(options, seed=secrets.randbits(61))
        return Search(options, self.tokenizer, self.vocabulary)

    def evaluate(
        self,
        data: Source,
        texts: Source | None = None,
        *,
        input_column: str | Sequence[str] | None = None,
        text_column: str | None = None,
        encoding: str | None = None,
        **options: Any,
    ) -> Scores:
        """Generate once for each distinct input, and score that text against all its references.

        An unusable row causes a warning and is counted in "skipped". Unless a usable row has the
        same input, it is scored as an empty output. The options are those of `generate`.
        """
        search = self._create_search(options)
        rows = read_rows(data, texts, input_column, text_column, encoding=encoding)
        pairs, skipped_rows = parse_pairs(rows, self.parse_supported_input, skip_bad_rows=True)
        references: dict[Condition, list[str]] = {}
        for condition, text in pairs:
            references.setdefault(condition, []).append(text)
        conditions, failed = list(references), _group_failed_references(rows, skipped_rows)
        best_outputs = [
            (*each, Output("", 0.0))[0] for each in self.generate_outputs(conditions, search)
        ]
        best_texts = [output.text for output in best_outputs]
        usable_fraction = len(conditions) / (len(conditions) + len(failed))
        return Scores(
            inputs=len(conditions),
            skipped=len(skipped_rows),
            bleu=metrics.bleu(best_texts + [""] * len(failed), [*references.values(), *failed]),
            **self.compute_metrics(conditions, best_outputs, usable_fraction),
            diversity=metrics.diversity(best_texts),
            perplexity=self._compute_perplexity(self.encode_pairs(pairs)),
        )

    def _compute_perplexity(self, examples: Sequence[Example]) -> float:
        examples, loss = sorted(examples, key=lambda example: len(example.ids)), 0.0
        for start in range(0, len(examples), _SCORING_BATCH_SIZE):
            batch = examples[start : start + _SCORING_BATCH_SIZE]
            step = self.network.create_step(stack_features([each.features for each in batch]))
            scores = score_sequences(*step, [[each.ids] for each in batch], len(self.vocabulary))
            loss -= float(scores.sum())
        return metrics.perplexity(loss, sum(len(example.ids) + 1 for example in examples))

    def save(self, path: paths.PathLike) -> None:
        """Write everything to one `.keras` file, which `keras_topiccells.load` opens."""
        paths.check_model_path(path)
        settings, tokens = msgspec.to_builtins(self.settings), self.vocabulary.tokens
        description = Description(self.kind, settings, self.tokenizer, tokens, self.history)
        archive.write_archive(path, msgspec.to_builtins(description), self.network.weights)

    @staticmethod
    @abstractmethod
    def parse_input(value: object) -> Condition:
        """Return the condition that an input states, with a stable `repr`, or raise ValueError."""

    def parse_supported_input(self, value: object) -> Condition:
        """Like `parse_input`, but also raise ValueError if this model cannot take the condition."""
        return self.parse_input(value)

    @abstractmethod
    def encode_pairs(self, pairs: Sequence[Pair[Condition]]) -> list[Example]:
        """Return the network's example for each pair, without augmentation."""

    @abstractmethod
    def get_default_options(self) -> dict[str, Any]:
        """Return the generation options whose defaults depend on the training data."""

    @abstractmethod
    def generate_outputs(
        self, conditions: Sequence[Condition], search: Search
    ) -> list[list[Output]]:
        """Return the outputs for each condition, best first."""

    @abstractmethod
    def compute_metrics(
        self, conditions: Sequence[Condition], outputs: Sequence[Output], usable_fraction: float
    ) -> dict[str, float]:
        """Return this generator's own metrics, in which unusable inputs count as entirely wrong."""


def _group_failed_references(rows: Sequence[Row], skipped_rows: Sequence[Row]) -> list[list[str]]:
    """Return the reference texts of each distinct input that has no usable row."""
    skipped_ids, references = set(map(id, skipped_rows)), dict[str, list[str]]()
    usable_inputs = {repr(row.input) for row in rows if id(row) not in skipped_ids}
    for row in skipped_rows:
        if (key := repr(row.input)) not in usable_inputs:
            references.setdefault(key, []).append(row.text or "")
    return list(references.values())
