"""Drawing traces as panels, with a column for each token and a row for each slot or topic."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from keras_topiccells.plots.figures import LINE_HEIGHT, create_figure, style_texts, wrap_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

_FIGURE_WIDTH, _ROW_HEIGHT = 9.0, 0.25  # inches
_TOKENS_PER_LINE = 24
_MAX_ROWS = 300  # in one figure; beyond it, steps are numbered instead of wrapped
_BAR_COLORS = {"action": "#0072b2", "coverage": "#009e73"}  # other traces are heatmaps
_DESCRIPTIONS = {
    "action": "the part of each slot that is not yet realized",
    "coverage": "the part of each topic's attention budget that remains",
    "attention": "the weight of each topic",
}


class Panel(NamedTuple):
    """One trace of one text."""

    name: str
    values: np.ndarray  # [steps, len(labels)]
    labels: Sequence[str]


class Section(NamedTuple):
    """The traces of one text. `tokens` has one token for each step, or is empty."""

    title: str
    panels: Sequence[Panel]
    tokens: Sequence[str] = ()
    warning: str = ""


class _Line(NamedTuple):
    """Consecutive steps that are drawn side by side. Without `tokens`, they are numbered."""

    steps: np.ndarray
    tokens: Sequence[str]


def get_trace_kind(name: str) -> str:
    """Return a trace's name without the prefixes that nested wrappers add."""
    return name.split("inner_")[-1]


def plot_sections(sections: Sequence[Section]) -> "Figure":
    """Return a figure with the sections stacked vertically."""
    sections = [
        section._replace(
            title=wrap_text(section.title, 90, max_lines=4),
            warning=wrap_text(section.warning, 90, max_lines=4),
        )
        for section in sections
    ]
    lines = [_split_steps(section, _MAX_ROWS // len(sections)) for section in sections]
    heights = list(map(_estimate_height, sections, lines))
    figure = create_figure(_FIGURE_WIDTH, sum(heights))
    subfigures = figure.subfigures(len(sections), height_ratios=heights, squeeze=False)
    for subfigure, section, section_lines in zip(subfigures.flat, sections, lines):
        _draw_section(subfigure, section, section_lines)
    return style_texts(figure)


def _split_steps(section: Section, max_rows: int) -> list[_Line]:
    """Wrap the steps into lines of similar length, or return one numbered line."""
    if not section.panels:
        return []
    steps = np.arange(len(section.panels[0].values))
    line_count = math.ceil(len(steps) / _TOKENS_PER_LINE)
    row_count = line_count * sum(len(panel.labels) + 2 for panel in section.panels)
    if not section.tokens or (line_count > 1 and row_count > max_rows):
        return [_Line(steps, [])]
    return [
        _Line(line_steps, [wrap_text(section.tokens[step], 20) for step in line_steps.tolist()])
        for line_steps in np.array_split(steps, line_count)
    ]


def _estimate_height(section: Section, lines: Sequence[_Line]) -> float:
    """Return the height in inches, which constrained layout divides among axes and texts."""
    text_line_count = len(section.title.splitlines()) + len(section.warning.splitlines())
    panels_height = sum(_ROW_HEIGHT * len(panel.labels) + 0.35 for panel in section.panels)
    token_heights = (0.2 + 0.065 * max(map(len, line.tokens), default=4) for line in lines)
    return LINE_HEIGHT * (text_line_count + 1) + len(lines) * panels_height + sum(token_heights)


def _draw_section(subfigure: "SubFigure", section: Section, lines: Sequence[_Line]) -> None:
    if section.title:
        subfigure.suptitle(section.title, x=0.01, ha="left", fontsize="medium")
    if section.warning:
        subfigure.supxlabel(section.warning, x=0.01, ha="left", fontsize="medium", color="#d55e00")
    if not lines:
        return
    row_counts = [len(panel.labels) for panel in section.panels] * len(lines)
    grid = subfigure.subplots(len(row_counts), height_ratios=row_counts, squeeze=False)
    for line, line_axes in zip(lines, grid.reshape(len(lines), -1)):
        for panel, axes in zip(section.panels, line_axes):
            _draw_panel(axes, panel, line)
        _label_steps(line_axes[0], line, has_tokens=bool(section.tokens))


def _label_steps(axes: "Axes", line: _Line, has_tokens: bool) -> None:
    axes.tick_params(labeltop=True)
    if line.tokens:
        rotation = {"rotation": 45, "rotation_mode": "anchor", "ha": "left"}
        # The UTF-8 size approximates the width: a CJK character counts as three Latin ones.
        is_crowded = len(line.tokens) * max(len(token.encode()) for token in line.tokens) > 72
        axes.set_xticks(line.steps + 1, line.tokens, **(rotation if is_crowded else {}))
    else:
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.set_title("step" + " (too many tokens to show)" * has_tokens, fontsize="medium")


def _draw_panel(axes: "Axes", panel: Panel, line: _Line) -> None:
    kind, values, row_count = (
        get_trace_kind(panel.name),
        panel.values[line.steps],
        len(panel.labels),
    )
    edges = np.append(line.steps, line.steps[-1] + 1) + 0.5  # step numbers start at 1
    # The range is 0 to 1 unless the values exceed it, and symmetric if any is negative.
    finite_values = panel.values[np.isfinite(panel.values)]
    maximum = round(float(np.abs(finite_values).max(initial=1)), 3)
    minimum = -maximum if (finite_values < 0).any() else 0.0
    if kind in _BAR_COLORS and minimum == 0:
        axes.set_facecolor("#eeeeee")
        for baseline, heights in enumerate(values.T / maximum, 1):
            tops = baseline - 0.88 * heights  # the y axis points down
            axes.stairs(tops, edges, baseline=baseline, fill=True, color=_BAR_COLORS[kind])
    else:
        colors = {"cmap": "RdBu_r" if minimum else "Oranges", "vmin": minimum, "vmax": maximum}
        mesh = axes.pcolormesh(edges, np.arange(row_count + 1), values.T, **colors)
        colorbar_axes = axes.inset_axes((1.01, 0, 0.015, 1))
        axes.figure.colorbar(mesh, colorbar_axes, ticks=[minimum, maximum], format="{x:.3g}")
    axes.hlines(np.arange(1, row_count), edges[0], edges[-1], color="white", linewidth=2.1)
    if line.tokens:
        axes.vlines(edges[1:-1], 0, row_count, color="white", linewidth=0.6)
    axes.set(xlim=(edges[0], edges[-1]), ylim=(row_count, 0))
    axes.set_yticks(np.arange(row_count) + 0.5, [wrap_text(label, 26) for label in panel.labels])
    axes.tick_params(length=0, labelbottom=False)
    axes.spines[:].set_visible(False)
    axes.grid(False)
    description = f": {_DESCRIPTIONS[kind]}" if kind in _DESCRIPTIONS else ""
    caption = f"{wrap_text(panel.name, 26)} ({minimum:.3g} to {maximum:.3g}){description}"
    axes.set_xlabel(caption, loc="left", color="dimgray", fontsize="small")
