"""The options of `train` and `fit`, and the schedule that follows from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from keras_topiccells import checks
from keras_topiccells.backend.compat import keras
from keras_topiccells.paths import PathLike
from keras_topiccells.text.files import Source


@dataclass(frozen=True)
class Schedule:
    """AdamW's settings. The learning rate warms up, and then falls linearly to zero.

    Attributes:
        patience: stop after this many epochs without a lower validation loss; by default a
            quarter of the epochs, and at least 3.
        burn_in: the fraction of the epochs before the best epoch is selected. On little data,
            the validation loss is lowest long before the texts are usable.
    """

    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.0
    patience: int | None = None
    burn_in: float = 0.0


@dataclass(frozen=True)
class TrainingOptions:
    """Options of `train` and `fit`. Those left at None are chosen from the size of the data.

    Attributes:
        valid, valid_texts: validation data, in any form that training data may have.
        validation_split: without `valid`, the fraction of the data to hold out, up to 2,000 rows.
        input_column, text_column: columns that do not have one of the default names.
        encoding: of the data files; UTF-8 by default.
        skip_bad_rows: warn about each unusable row and continue, instead of raising.
        patience: stop after this many epochs without a lower validation loss.
        callbacks: Keras callbacks.
        verbose: show progress on standard error.
        out: the file to save the model in, checked before training starts. An interrupted run
            never replaces an existing file; it is saved as `NAME.interrupted.keras`.
        backup: a file for the state of the run, from which the same call resumes after a crash.
            It is removed when training has finished and `out` is saved.
        backup_every: the seconds between backups.
    """

    valid: Source | None = None
    valid_texts: Source | None = None
    validation_split: float = 0.1
    input_column: str | Sequence[str] | None = None
    text_column: str | None = None
    encoding: str | None = None
    skip_bad_rows: bool = False
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    patience: int | None = None
    seed: int = 0
    callbacks: Sequence[keras.callbacks.Callback] = ()
    verbose: bool = True
    out: PathLike | None = None
    backup: PathLike | None = None
    backup_every: float = 60.0

    def __post_init__(self) -> None:
        checks.check_number("validation_split", self.validation_split, below=1.0)
        checks.check_integer("seed", self.seed, minimum=0, maximum=2**31 - 1)
        for name in ("epochs", "batch_size", "patience"):
            checks.check_optional_integer(name, getattr(self, name))
        if self.learning_rate is not None:
            checks.check_number("learning_rate", self.learning_rate, minimum=1e-9)
        checks.check_number("backup_every", self.backup_every)
        if not isinstance(self.backup, PathLike | None):
            raise TypeError(f"`backup` must be the path of a file, got {self.backup!r:.60}.")
        if self.backup is None and self.backup_every != TrainingOptions.backup_every:
            raise ValueError("`backup_every` needs `backup`, the file to write.")
        if self.valid is None and self.valid_texts is not None:
            raise ValueError("`valid_texts` needs `valid`, the inputs of those texts.")

    def override_schedule(self, default: Schedule) -> Schedule:
        """Apply the options that the user has set. `patience` also turns the burn-in off."""
        names = ("epochs", "batch_size", "learning_rate", "patience")
        overrides = {name: getattr(self, name) for name in names if getattr(self, name)}
        return replace(default, **overrides, burn_in=0.0 if self.patience else default.burn_in)
