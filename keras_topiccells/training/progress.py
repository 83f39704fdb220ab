"""Training progress on standard error."""

import sys

from tqdm import tqdm

from keras_topiccells.backend.compat import keras

_LOG_LINE_COUNT = 10


class ProgressBar(keras.callbacks.Callback):
    """One bar for the whole run; about ten lines instead if standard error is a file."""

    def on_train_begin(self, logs: dict | None = None) -> None:
        total, initial = self.params["epochs"] * self.params["steps"], self.params["initial_step"]
        is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        if initial:
            print(f"resuming from the backup, after step {initial} of {total}", file=sys.stderr)
        self._bar = tqdm(
            desc="training", total=total, initial=initial, unit="batch", disable=not is_interactive
        )

    def on_train_batch_end(self, batch: int, logs: dict | None = None) -> None:
        self._bar.update()

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        epochs = self.params["epochs"]
        losses = ", ".join(f"{name} {logs[name]:.3f}" for name in logs if name.endswith("loss"))
        status = f"epoch {epoch + 1}/{epochs}, {losses}"
        if not self._bar.disable:
            self._bar.set_postfix_str(status, refresh=False)
        elif (epoch + 1) % max(1, epochs // _LOG_LINE_COUNT) == 0:
            print(status, file=sys.stderr, flush=True)

    def on_train_end(self, logs: dict | None = None) -> None:
        self._bar.close()
