"""Figures of IndRNN's recurrent weights as memory half-lives."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_topiccells import checks
from keras_topiccells.plots.figures import create_figure, style_texts

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from keras_topiccells.cells import IndRNNCell


def plot_memory(layer: Any, *, length: int | None = None, title: str | None = None) -> "Figure":
    """Return a matplotlib figure of the memory half-life of each unit in each IndRNN layer.

    An active unit with recurrent weight `u` keeps `|u|**t` of its state after `t` steps, so its
    half-life is `log(1/2) / log|u|` steps, and infinite if `|u| >= 1`. Each unit is a dot at its
    half-life, in the row of its layer.

    Args:
        layer: a built `IndRNNCell`, `IndRNN` or `DeepIndRNN`, or a layer or model containing any.
        length: a number of steps to mark, such as the sequence length.
    """
    length = checks.check_optional_integer("length", length)
    # Keras 2's Bidirectional keeps a template layer that is never built.
    cells = [cell for cell in _find_cells(layer, set()) if cell.input_size is not None]
    if not cells:
        raise ValueError(
            f"`layer` must be or contain a built IndRNN, got {layer!r:.80}. "
            "If it contains one, call or build it first."
        )
    figure = create_figure(7.2, 0.8 + max(min(2.0 * len(cells), 3.2), 0.3 * len(cells)), title)
    _draw_half_lives(figure.add_subplot(), list(map(_compute_half_lives, cells)), length)
    return style_texts(figure)


def _find_cells(value: object, visited_ids: set[int]) -> Iterator["IndRNNCell"]:
    """Yield each IndRNN cell once, in the order of the layers that contain them."""
    # A caller that has a layer has already imported TensorFlow.
    from keras_topiccells.backend.compat import keras
    from keras_topiccells.cells import IndRNNCell

    if isinstance(value, keras.layers.Layer) and id(value) not in visited_ids:
        visited_ids.add(id(value))
        if isinstance(value, IndRNNCell):
            yield value
        value = [*getattr(value, "layers", ()), *vars(value).values()]
    if isinstance(value, Mapping | list | tuple):
        for child in value.values() if isinstance(value, Mapping) else value:
            yield from _find_cells(child, visited_ids)


def _compute_half_lives(cell: "IndRNNCell") -> np.ndarray:
    u = np.abs(cell.recurrent_kernel.numpy().astype(float))
    if np.isnan(u).any():
        raise ValueError(f"{cell.name!r} has recurrent weights that are NaN: training diverged.")
    u = np.clip(u, cell.recurrent_min, cell.recurrent_max)  # as the cell does at each step
    with np.errstate(divide="ignore"):
        return np.where(u < 1, math.log(0.5) / np.log(u), np.inf)


def _draw_half_lives(axes: "Axes", layers: Sequence[np.ndarray], length: int | None) -> None:
    """The x axis is log10 of the half-life, with extra ticks for "under 1" and "never"."""
    all_values = np.concatenate([*layers, [9, length or 1]])
    decades = math.floor(math.log10(all_values[np.isfinite(all_values)].max())) + 1
    margin = 0.15 * decades
    for index, steps in enumerate(map(np.sort, layers)):
        is_infinite = np.isinf(steps)
        x = np.select(
            [steps < 1, is_infinite], [-margin, decades + margin], np.log10(steps.clip(1))
        )
        y = index + 0.92 - 0.84 * (np.arange(len(steps)) + 0.5) / len(steps)
        axes.scatter(x, y, 12, np.where(is_infinite, "#d55e00", "#0072b2"), linewidths=0, zorder=3)
        axes.axhline(index + 1, color="lightgray", linewidth=0.8)
    if length:
        axes.axvline(math.log10(length), color="gray", linestyle="--", linewidth=1)
        axes.text(math.log10(length), 0, f"{length:,} steps", ha="center", va="bottom")
    powers = [
        f"{10**power:,}" if decades < 6 or power < 3 else f"1e{power}"
        for power in range(decades + 1)
    ]
    axes.set_xticks([-margin, *range(decades + 1), decades + margin], ["under 1", *powers, "never"])
    axes.set_yticks(np.arange(len(layers)) + 0.5, [f"layer {i + 1}" for i in range(len(layers))])
    axes.set(
        xlim=(-1.5 * margin, decades + 1.5 * margin),
        ylim=(len(layers), 0),
        xlabel="steps until a unit's state has halved (one dot per unit)",
    )
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", alpha=0.25)
    axes.spines[["left", "top", "right"]].set_visible(False)
