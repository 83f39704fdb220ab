"""Figures of the per-step traces of a cell or a generator: action values, attention, coverage."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from keras_topiccells import checks
from keras_topiccells.plots.figures import require_matplotlib
from keras_topiccells.plots.panels import Panel, Section, get_trace_kind, plot_sections

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Labels = Sequence[object] | Mapping[str, Sequence[object]] | None
_END_LABEL = "(end)"
_DEFAULT_KINDS = ("action", "attention", "coverage")
# The traces of one wrapper share their columns, and its primary trace is zero in unused ones.
_PRIMARY_KINDS = {"coverage": "attention", "gate": "action", "spent": "action"}
_MAX_COLUMNS = 200
_MAX_INPUTS = 10


def plot_traces(
    traces: Any,
    tokens: Sequence[object] | None = None,
    labels: Labels = None,
    *,
    row: int = 0,
    rank: int = 0,
    names: Sequence[str] | None = None,
    title: str | None = None,
) -> "Figure":
    """Return a matplotlib figure of one sequence's traces, with a row for each slot or topic.

    Slots that are always zero and padded topics are omitted.

    Args:
        traces: the dict from `FusedRNN(return_traces=True)`, or the `Decoded` from a decoder called
            with `trace=True`. A dict may also hold one sequence's `[time, width]` arrays.
        tokens: the token of each step. Further steps of a dict count as padding; a `Decoded` has
            its own length, and its end token may be omitted. Without tokens, steps are numbered.
        labels: the name of each column, or a dict with such a list for each trace.
        row, rank: the index of the example in the batch, and of its decoded sequence.
        names: the traces to plot; by default action, attention and coverage, or else all.

    >>> action = [[1.0, 1.0], [0.1, 1.0], [0.0, 0.2]]
    >>> figure = plot_traces({"action": action}, ["Aromi", "serves", "pizza"], ["name", "food"])
    """
    texts = None if tokens is None else _convert_to_strings("tokens", tokens)
    batches = getattr(traces, "traces", traces)
    if not isinstance(batches, Mapping) or not batches:
        raise TypeError(
            "`traces` must be the dict from `FusedRNN(return_traces=True)` or a decoder's result "
            f"with `trace=True`, for a cell that reports traces, got {batches!r:.60}. "
            "A generator's result has its own `plot()`."
        )
    arrays = {name: _select_sequence(name, values, row, rank) for name, values in batches.items()}
    if len(sizes := {len(values) for values in arrays.values()}) > 1:
        raise ValueError(f"All `traces` must have the same number of steps, got {sorted(sizes)}.")
    length = padded_length = sizes.pop()
    if batches is not traces:
        length = int(traces.lengths[row][rank])
        if texts is not None and len(texts) == length - 1 and traces.finished[row][rank]:
            texts.append(_END_LABEL)
    elif texts is not None:
        length = min(length, len(texts))
    if not length:
        raise ValueError(f"The sequence at `row` {row}, `rank` {rank} has no steps to plot.")
    if texts is not None and not length <= len(texts) <= padded_length:
        raise ValueError(
            f"`tokens` must have a token for each of {length} steps, got {len(texts)}."
        )
    panels = _create_panels({name: array[:length] for name, array in arrays.items()}, labels, names)
    return plot_sections([Section(title or "", panels, (texts or [])[:length])])


def check_input_count(count: int) -> None:
    """Raise if `count` inputs cannot be plotted. Call it before generating their traces."""
    require_matplotlib()
    if not 1 <= count <= _MAX_INPUTS:
        raise ValueError(
            f"A figure takes 1 to {_MAX_INPUTS} inputs, got {count}. Plot a few at a time."
        )


def plot_generations(results: Sequence[tuple[str, Any]]) -> "Figure":
    """Return a figure of pairs of an input and its traced `Output` or error message."""
    if all(isinstance(output, str) for _, output in results):
        raise ValueError(f"There is nothing to plot. {results[0][1]}")
    return plot_sections([_create_section(title, output) for title, output in results])


def _create_section(title: str, output: Any) -> Section:
    if isinstance(output, str):
        return Section(title, [], warning=output)
    if not output.trace:
        raise ValueError("A TAV model has no attention or coverage to plot. Train a tat or an mta.")
    panels = _create_panels(output.trace, output.labels)
    if panels[0].name == "action":
        panels = [_select_slot_columns(panels[0])]
    tokens = [*output.tokens, _END_LABEL][: len(panels[0].values)]  # a truncated text has no end
    warning = f"missing: {', '.join(output.missing)}" if output.missing else ""
    return Section(title, panels, tokens, warning)


def _select_slot_columns(panel: Panel) -> Panel:
    """Keep one column for each slot, ordered by how early its action value decays.

    The act type's column never decays, and `slot=*` is shared by all values of a slot.
    """
    columns = [
        column
        for column in panel.values.sum(axis=0).argsort(kind="stable")
        if not re.search(r"(\(\)|=\*( #\d+)?)$", panel.labels[column])
    ]
    labels = [re.sub(r"^\{(.*)\}", r"\1", panel.labels[column]) for column in columns]
    return panel._replace(values=panel.values[:, columns], labels=labels) if columns else panel


def _create_panels(
    traces: Mapping[str, np.ndarray], labels: Labels, names: Sequence[str] | None = None
) -> list[Panel]:
    """Return a panel for each selected `[time, width]` trace, without its unused columns."""
    if names is None:
        names = [
            name
            for kind in _DEFAULT_KINDS
            for name in traces
            # Without MTA, coverage is constant at 1.
            if get_trace_kind(name) == kind and (kind != "coverage" or (traces[name] != 1).any())
        ] or list(traces)
    names = [names] if isinstance(names, str) else _convert_to_strings("names", names)
    if not names:
        raise ValueError("`names` is empty. Name at least one trace, or omit the argument.")
    for name in labels if isinstance(labels, Mapping) else ():
        checks.check_choice("labels", name, traces)
    return [
        _create_panel(checks.check_choice("names", name, traces), traces, labels) for name in names
    ]


def _create_panel(name: str, traces: Mapping[str, np.ndarray], labels: Labels) -> Panel:
    values, kind = traces[name], get_trace_kind(name)
    primary_kind = _PRIMARY_KINDS.get(kind, kind)
    primary_name = name.removesuffix(kind) + primary_kind
    columns = np.arange(values.shape[1])
    if primary_kind in _DEFAULT_KINDS and primary_name in traces and traces[primary_name].any():
        columns = np.flatnonzero(traces[primary_name].any(axis=0))
    if len(columns) > _MAX_COLUMNS:
        raise ValueError(
            f"The trace {name!r} has {len(columns)} columns in use, and a figure takes at most "
            f"{_MAX_COLUMNS}. Pass a slice of it, or select other traces with `names`."
        )
    if isinstance(labels, Mapping):
        labels = labels.get(name, labels.get(primary_name))
    texts = _convert_to_strings("labels", range(values.shape[1]) if labels is None else labels)
    if not columns[-1] < len(texts) <= values.shape[1]:
        raise ValueError(
            f"`labels` has {len(texts)} names, but {name!r} has {values.shape[1]} columns and uses "
            f"the first {columns[-1] + 1}. Name each of those; for several traces, pass a dict."
        )
    return Panel(name, values[:, columns], [texts[column] for column in columns])


def _select_sequence(name: str, values: ArrayLike, row: int, rank: int) -> np.ndarray:
    array = np.asarray(values)
    if not 2 <= array.ndim <= 4 or not array.shape[-1]:
        raise ValueError(
            f"The trace {name!r} must have shape [time, width], [batch, time, width] or "
            f"[batch, rank, time, width], got {list(array.shape)}."
        )
    array = np.expand_dims(array, tuple(range(array.ndim - 2, 2)))
    checks.check_integer("row", row, minimum=0, maximum=array.shape[0] - 1)
    checks.check_integer("rank", rank, minimum=0, maximum=array.shape[1] - 1)
    return array[row, rank].astype(float)


def _convert_to_strings(name: str, values: Sequence[object]) -> list[str]:
    if isinstance(values, str | bytes):
        raise TypeError(f"`{name}` must be a list, got the string {values!r:.60}. Split it first.")
    values = values.numpy() if hasattr(values, "numpy") else values
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values]
