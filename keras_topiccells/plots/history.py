"""Figures of learning curves."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keras_topiccells import checks
from keras_topiccells.plots.figures import LINE_HEIGHT, create_figure, style_texts, wrap_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PANEL_WIDTH, _PANEL_HEIGHT = 4.8, 3.3  # inches
_LEARNING_RATE_KEYS = ("lr", "learning_rate")  # some callbacks add these to the logs
_BEST_EPOCH_STYLE: dict[str, Any] = {
    "marker": "o",
    "markersize": 9,
    "fillstyle": "none",
    "linestyle": "",
    "color": "gray",
}


class _Run(NamedTuple):
    """One training run: each metric's epochs and values, and the epoch whose weights were kept."""

    curves: dict[str, tuple[np.ndarray, np.ndarray]]
    best_epoch: int = 0


def plot_history(
    history: Any,
    *,
    metrics: Sequence[str] | None = None,
    log: bool = False,
    title: str | None = None,
) -> "Figure":
    """Return a matplotlib figure with each metric's training and validation curves.

    Args:
        history: a generator or its `history`, the `History` from Keras's `fit`, a dict with a list
            of values for each metric, or a dict of several of these by name, to compare them.
        metrics: the metrics to plot, without "val_"; by default all but the learning rate.
        log: use a logarithmic scale.

    >>> figure = plot_history({"loss": [2.1, 1.2, 0.9], "val_loss": [1.8, 1.3, 1.4]})
    """
    is_named = isinstance(history, Mapping) and history and not any(map(np.ndim, history.values()))
    histories = history if is_named else {"": history}
    runs = {str(name): _read_run(value) for name, value in histories.items()}
    available = dict.fromkeys(k.removeprefix("val_") for run in runs.values() for k in run.curves)
    if metrics is None:
        metrics = sorted(available, key=lambda name: name != "loss")
        metrics = [name for name in metrics if name not in _LEARNING_RATE_KEYS] or metrics
    metrics = [metrics] if isinstance(metrics, str) else metrics
    metrics = [checks.check_choice("metrics", name, available) for name in metrics]
    if not metrics:
        raise ValueError("`metrics` is empty. Name at least one metric, or omit the argument.")
    row_count, column_count = math.ceil(len(metrics) / 2), min(len(metrics), 2)
    legend_height = LINE_HEIGHT * math.ceil((len(runs) + 2) / (2 * column_count))
    height = row_count * _PANEL_HEIGHT + legend_height
    figure = create_figure(column_count * _PANEL_WIDTH, height, title)
    for index, metric in enumerate(metrics, 1):
        _draw_curves(figure.add_subplot(row_count, column_count, index), runs, metric, log)
    _add_legend(figure, runs, metrics, column_count=2 * column_count)
    return style_texts(figure)


def _read_run(history: Any) -> _Run:
    logs = getattr(history, "history", history)  # of a generator, or of Keras's History
    if hasattr(logs, "best_epoch"):
        keys = dict.fromkeys(key for epoch in logs.epochs for key in epoch)
        lists = {key: [epoch.get(key, np.nan) for epoch in logs.epochs] for key in keys}
        return _read_run(lists)._replace(best_epoch=logs.best_epoch)
    if not isinstance(logs, Mapping) or any(np.ndim(values) == 0 for values in logs.values()):
        raise TypeError(
            "`history` must be a generator, the result of Keras's `fit`, or a dict of lists such "
            f"as {{'loss': [2.1, 1.2]}}, got {history!r:.60}."
        )
    # A per-class metric has no single curve.
    series = {str(key): np.asarray(logs[key], float) for key in logs if np.ndim(logs[key]) == 1}
    if not (epoch_count := max(map(len, series.values()), default=0)):
        raise ValueError("`history` has no epochs. Train first.")
    epochs = 1 + np.asarray(getattr(history, "epoch", None) or range(epoch_count))
    curves = {}
    for key, values in series.items():
        # Keras does not record `validation_freq`, so it is inferred from the number of values.
        frequencies = range(1, epochs[-1] + 1) if key.startswith("val_") else [1]
        schedules = {tuple(epochs[epochs % frequency == 0]) for frequency in frequencies}
        candidates = [schedule for schedule in schedules if len(schedule) == len(values)]
        if len(candidates) == 1:
            curves[key] = np.array(candidates[0]), values
        else:
            warnings.warn(
                f"{key!r} has {len(values)} values for {len(epochs)} epochs, so it is omitted. "
                "Give it a value for each epoch, with NaN where there is none.",
                stacklevel=4,
            )
    return _Run(curves)


def _get_line_style(run_count: int, run_index: int, is_validation: bool) -> dict[str, Any]:
    """Color distinguishes the runs or, for a single run, training from validation."""
    color_index = run_index if run_count > 1 else int(is_validation)
    return {"color": f"C{color_index}", "linestyle": "--" if is_validation else "-"}


def _draw_curves(axes: "Axes", runs: Mapping[str, _Run], metric: str, log: bool) -> None:
    for index, run in enumerate(runs.values()):
        keys = [key for key in (metric, f"val_{metric}") if key in run.curves]
        for key in keys:
            epochs, values = (array[~np.isnan(run.curves[key][1])] for array in run.curves[key])
            style = _get_line_style(len(runs), index, is_validation=key != metric)
            axes.plot(epochs, values, marker="." if len(epochs) <= 30 else "", **style)
            if key == keys[-1] and run.best_epoch in epochs:
                axes.plot(run.best_epoch, values[epochs == run.best_epoch], **_BEST_EPOCH_STYLE)
    axes.set(title=wrap_text(metric, 36), xlabel="epoch", yscale="log" if log else "linear")
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _add_legend(
    figure: "Figure", runs: Mapping[str, _Run], metrics: Sequence[str], column_count: int
) -> None:
    """Add one legend below the panels, where it hides no curve."""
    from matplotlib.lines import Line2D

    entries, shared_style = [], {}
    if len(runs) > 1:
        entries = [(name, _get_line_style(len(runs), i, False)) for i, name in enumerate(runs)]
        shared_style = {"color": "gray"}
    for name, prefix in (("training", ""), ("validation", "val_")):
        if any(prefix + metric in run.curves for run in runs.values() for metric in metrics):
            entries.append((name, _get_line_style(len(runs), 0, bool(prefix)) | shared_style))
    if any(run.best_epoch for run in runs.values()):
        entries.append(("best epoch", _BEST_EPOCH_STYLE))
    handles = [Line2D([], [], label="entry", **style) for _, style in entries]
    legend = figure.legend(
        handles=handles, loc="outside lower center", ncols=column_count, frameon=False
    )
    # Set afterward, because `legend` may drop a label that starts with an underscore.
    for text, (name, _) in zip(legend.get_texts(), entries):
        text.set_text(wrap_text(name, 22))
