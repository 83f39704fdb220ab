"""The training loop: epochs, callbacks, early stopping, backups and the choice of weights."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from keras_topiccells.backend.compat import keras
from keras_topiccells.models.history import History
from keras_topiccells.models.network import Example
from keras_topiccells.training import steps, workers
from keras_topiccells.training.backup import Backup
from keras_topiccells.training.batches import iterate_batches
from keras_topiccells.training.model import TrainableModel
from keras_topiccells.training.options import Schedule

_WARMUP_FRACTION = 0.1  # of all steps


class _Checkpoint(NamedTuple):
    """The weights after an epoch, which counts from 1, and their loss."""

    loss: float = math.inf
    epoch: int = 0
    weights: Sequence[np.ndarray] = ()


@dataclass
class _Position:
    """How far a run has progressed."""

    epoch: int
    rng_state: object  # at the start of the epoch
    step: int = 0  # within the epoch
    totals: list[float] = field(default_factory=lambda: [0.0] * 3)  # loss, penalty and tokens

    def get_logs(self) -> dict[str, float]:
        loss, penalty, token_count = self.totals
        return {"loss": loss / token_count, "penalty": penalty / token_count}


@dataclass
class TrainingLoop:
    """Trains `model`, appends to `history`, and leaves the best weights in `model`.

    Under a strategy, every worker draws the same batches and sees the same losses, so all make the
    same decisions.

    Attributes:
        examples: those of the first epoch.
        validation_examples: without any, the last epoch counts as the best.
        draw_examples: returns the examples of each later epoch, if they vary.
        backup: is resumed from if it exists, and kept up to date.
    """

    model: TrainableModel
    examples: Sequence[Example]
    validation_examples: Sequence[Example]
    schedule: Schedule
    history: History
    rng: np.random.Generator
    callbacks: Sequence[keras.callbacks.Callback] = ()
    draw_examples: Callable[[], Sequence[Example]] | None = None
    backup: Backup | None = None

    def __post_init__(self) -> None:
        model, seed = self.model, int(self.rng.integers(2**62))
        self._run_step = steps.create_training_step(model, self.examples, self.schedule, seed)
        scored_examples = self.validation_examples or self.examples
        self._compute_loss = steps.create_loss_function(model, scored_examples)
        self._steps_per_epoch = math.ceil(len(self.examples) / self.schedule.batch_size)
        self._previous_epochs = len(self.history.epochs)
        self._position, self._best = _Position(0, self.rng.bit_generator.state), _Checkpoint()
        self._variables = [
            *model.optimizer.variables,
            model.optimizer.learning_rate,
            *model.weights,
        ]

    def run_training(self) -> None:
        """Run the schedule. Ctrl-C ends it early, and is raised only if no epoch has finished.

        A trained model's initial weights compete with the best epoch, on the validation examples
        or else on the training examples.
        """
        initial = None
        if self._previous_epochs:
            weights = self.model.get_weights()
            initial = _Checkpoint(self._compute_loss(), self.history.best_epoch, weights)
        self._resume_from_backup()
        first_epoch = self._position.epoch
        callbacks = keras.callbacks.CallbackList(
            list(self.callbacks),
            model=self.model,
            epochs=self.schedule.epochs,
            steps=self._steps_per_epoch,
            initial_step=first_epoch * self._steps_per_epoch + self._position.step,
            verbose=0,
        )
        self.model.stop_training = self.history.interrupted = False
        callbacks.on_train_begin()
        try:
            with workers.synchronize_stops() as should_stop:
                self._run_epochs(callbacks, should_stop)
        except KeyboardInterrupt:
            if len(self.history.epochs) == self._previous_epochs:
                raise
            self.history.interrupted = True
        finally:
            self._end_callbacks(callbacks, first_epoch)
            self._restore_checkpoint(initial or self._best)
        # Not in `finally`: after an exception, the other workers may not help to compute the loss.
        if initial:
            self._keep_better_weights(initial)

    def _run_epochs(
        self, callbacks: keras.callbacks.CallbackList, should_stop: Callable[[bool], bool]
    ) -> None:
        schedule, history = self.schedule, self.history
        patience = schedule.patience or max(3, schedule.epochs // 4)
        for epoch in range(self._position.epoch, schedule.epochs):
            self._run_batches(callbacks, should_stop)
            logs = self._position.get_logs()
            if self.validation_examples:
                logs["val_loss"] = self._compute_loss()
            if not np.isfinite(list(logs.values())).all():
                message = f"Training diverged in epoch {epoch + 1}. Lower `learning_rate`."
                if not epoch:
                    raise ValueError(message)
                warnings.warn(f"{message} The best earlier epoch is kept.", stacklevel=2)
                break
            history.epochs.append(dict(logs))
            history.best_epoch = len(history.epochs)  # for a file that a callback saves
            loss, weights = logs.get("val_loss", 0.0), self.model.get_weights()
            if loss <= self._best.loss or epoch < schedule.burn_in * schedule.epochs:
                self._best = _Checkpoint(loss, len(history.epochs), weights)
            callbacks.on_epoch_end(epoch, logs)
            if should_stop(self.model.stop_training):
                self._adopt_changed_weights(weights)
                break
            if len(history.epochs) - self._best.epoch >= patience:
                break
            self._position = _Position(epoch + 1, self.rng.bit_generator.state)

    def _run_batches(
        self, callbacks: keras.callbacks.CallbackList, should_stop: Callable[[bool], bool]
    ) -> None:
        model, position, schedule = self.model, self._position, self.schedule
        learning_rate = model.optimizer.learning_rate.numpy()
        callbacks.on_epoch_begin(position.epoch)
        if position.step:  # resumed: a callback has already set this epoch's learning rate
            model.optimizer.learning_rate.assign(learning_rate)
        examples = self.draw_examples() if self.draw_examples and position.epoch else self.examples
        batches = iterate_batches(examples, schedule.batch_size, self.rng)
        for batch in islice(batches, position.step, None):
            callbacks.on_train_batch_begin(position.step)
            epochs_done = position.epoch + (position.step + 0.5) / self._steps_per_epoch
            fraction = epochs_done / schedule.epochs
            multiplier = np.float32(np.interp(fraction, (0, _WARMUP_FRACTION, 1), (0, 1, 0)))
            position.totals = np.add(position.totals, self._run_step(batch, multiplier)).tolist()
            callbacks.on_train_batch_end(position.step, position.get_logs())
            position.step += 1
            model.stop_training = should_stop(model.stop_training)
            if model.stop_training or not np.isfinite(position.totals).all():
                break
            if self.backup and self.backup.is_due():
                best, epochs = self._best, self.history.epochs
                state = {"position": asdict(position), "best": best[:2], "epochs": epochs}
                arrays = [variable.numpy() for variable in self._variables]
                self.backup.write_state(state, [*arrays, *best.weights])

    def _resume_from_backup(self) -> None:
        if self.backup and (saved := self.backup.read_state()):
            state, arrays = saved
            for variable, array in zip(self._variables, arrays):
                variable.assign(array)
            self._position, self.history.epochs = _Position(**state["position"]), state["epochs"]
            self._best = _Checkpoint._make([*state["best"], arrays[len(self._variables) :]])
            self.rng.bit_generator.state = state["position"]["rng_state"]

    def _end_callbacks(self, callbacks: keras.callbacks.CallbackList, first_epoch: int) -> None:
        """Call `on_train_end`. Weights that a callback restores count as the best epoch."""
        weights = self.model.get_weights()
        callbacks.on_train_end(self.history.epochs[-1] if self.history.epochs else {})
        self._adopt_changed_weights(weights)
        for callback in self.callbacks:  # Keras 2 restores nothing if the epochs run out first
            if isinstance(callback, keras.callbacks.EarlyStopping) and callback.best_weights:
                epoch = self._previous_epochs + max(callback.best_epoch, first_epoch) + 1
                self._best = _Checkpoint(epoch=epoch, weights=callback.best_weights)

    def _adopt_changed_weights(self, previous_weights: list[np.ndarray]) -> None:
        weights = self.model.get_weights()
        if any(old.tobytes() != new.tobytes() for old, new in zip(previous_weights, weights)):
            self._best = _Checkpoint(epoch=len(self.history.epochs), weights=weights)

    def _restore_checkpoint(self, checkpoint: _Checkpoint) -> None:
        if checkpoint.weights:
            self.model.set_weights(checkpoint.weights)
            self.history.best_epoch = checkpoint.epoch

    def _keep_better_weights(self, initial: _Checkpoint) -> None:
        self._restore_checkpoint(self._best)
        if not (loss := self._compute_loss()) < initial.loss:
            self._restore_checkpoint(initial)
            split_name = "validation" if self.validation_examples else "training"
            warnings.warn(
                f"The model is unchanged: its {split_name} loss was {initial.loss:.3g} before "
                f"further training and {loss:.3g} after it. Lower `learning_rate`, or add data.",
                stacklevel=5,
            )
