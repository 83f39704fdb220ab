"""What a generator returns."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import InitVar, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_topiccells import checks
from keras_topiccells.models.display import format_input, format_table
from keras_topiccells.plots.traces import check_input_count, plot_generations

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_TABLE_INPUTS = 50


@dataclass(frozen=True)
class Output:
    """One generated text.

    Attributes:
        score: the model's log-probability of the text.
        missing: the slots or topics that the text does not express.
        tokens: the text's tokens, copied values included.
        trace: with `trace=True`, `[len(tokens) + 1, len(labels)]` arrays by name, such as
            "attention"; the last row belongs to the end token.
        labels: the slots or topics that the columns of a trace stand for.
    """

    text: str
    score: float
    missing: Sequence[str] = ()
    tokens: Sequence[str] = field(default=(), repr=False)
    trace: dict[str, np.ndarray] = field(default_factory=dict, repr=False, compare=False)
    labels: Sequence[str] = field(default=(), repr=False)


@dataclass(frozen=True)
class Generation:
    """An input with its outputs, best first, or with the error that prevented them."""

    input: Any
    outputs: Sequence[Output] = ()
    error: str | None = None
    # Generates the outputs again, with traces. It refers to the generator, so it is not a field.
    retrace: InitVar[Callable[[], Sequence[Output]] | None] = None

    def __post_init__(self, retrace: Callable[[], Sequence[Output]] | None) -> None:
        object.__setattr__(self, "_retrace", retrace)

    def __reduce__(self) -> tuple:
        return type(self), (self.input, self.outputs, self.error)

    @property
    def text(self) -> str:
        """The best text; empty after an error."""
        return self.outputs[0].text if self.outputs else ""

    def __str__(self) -> str:
        return self.text

    def as_json(self) -> dict[str, Any]:
        """Return the values of one line of `topiccells generate --json`."""
        outputs = [
            {"text": output.text, "score": float(output.score), "missing": list(output.missing)}
            for output in self.outputs
        ]
        error = {"error": self.error} if self.error else {}
        return {"input": self.input, "outputs": outputs, **error}

    def plot(self, rank: int = 0) -> Figure:
        """Return a matplotlib figure of the action values, or of attention and coverage.

        Without `trace=True`, the generator first generates this text again to trace it.

        Args:
            rank: the index of the output to plot.
        """
        check_input_count(1)
        return plot_generations([(format_input(self.input), self._get_traced_output(rank))])

    def _get_traced_output(self, rank: int) -> Output | str:
        """Return the output with its trace, or the reason why there is no output."""
        if not self.outputs:
            return self.error or "No text was found."
        output = self.outputs[checks.check_integer("rank", rank, 0, len(self.outputs) - 1)]
        if output.trace:
            return output
        retrace = getattr(self, "_retrace", None)
        for each in retrace() if retrace else ():
            if each.text == output.text and math.isclose(each.score, output.score, abs_tol=1e-2):
                return each
        raise ValueError(
            "This result has no trace, and its generator has changed or is no longer attached. "
            "Generate it again, with `trace=True` if you want to plot it later."
        )

    def _repr_html_(self) -> str:
        return Generations([self])._repr_html_()


class Generations(list[Generation]):
    """The list that `generate` returns. A notebook shows it as a table."""

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return Generations(item) if isinstance(index, slice) else item

    def plot(self) -> Figure:
        """Return a matplotlib figure of the best text for each of up to 10 inputs."""
        check_input_count(len(self))
        return plot_generations(
            [(format_input(each.input), each._get_traced_output(0)) for each in self]
        )

    def _repr_html_(self) -> str:
        rows = []
        for generation in self[:_MAX_TABLE_INPUTS]:
            output_rows = [
                [each.text, f"{each.score:.2f}", ", ".join(each.missing)]
                for each in generation.outputs
            ]
            error = f"error: {generation.error}" if generation.error else ""
            for rank, cells in enumerate(output_rows or [[error, "", ""]]):
                rows.append(["" if rank else format_input(generation.input), *cells])
        header = ["input", "text", "score", "missing"][: 3 + any(row[3] for row in rows)]
        note = f"The first {_MAX_TABLE_INPUTS} of {len(self):,} inputs."
        is_truncated = len(self) > _MAX_TABLE_INPUTS
        return format_table(header, (row[: len(header)] for row in rows), 2, note * is_truncated)


class Scores(dict[str, float]):
    """The dict that `evaluate` returns. A notebook shows it as a table."""

    def _repr_html_(self) -> str:
        rows = [(str(name), str(round(value, 4))) for name, value in self.items()]
        return format_table(["measure", "value"], rows, numeric_column=1)
