"""The record of a generator's training."""

from dataclasses import dataclass, field


@dataclass
class History:
    """The field names are keys of the saved file.

    Attributes:
        epochs: the logs of each epoch. "loss" and "val_loss" are the cross-entropy per token.
        best_epoch: the epoch whose weights were kept, counting from 1.
        interrupted: whether Ctrl-C ended the last run.
    """

    epochs: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    interrupted: bool = False
