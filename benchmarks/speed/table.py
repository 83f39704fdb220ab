"""The result rows that every section yields, and their Markdown format."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import geometric_mean

from timing import measure_matmul_flops


@dataclass
class Row:
    """The times of one case, for this library and for each baseline.

    Attributes:
        seconds, baselines: the time of this library, and of each baseline by name.
        operations: the floating-point operations of the matrix multiplications, without padding.
        note: anything else that was measured, such as tokens per second or memory.
    """

    case: str
    seconds: float
    baselines: dict[str, float] = field(default_factory=dict)
    operations: float | None = None
    note: str = ""


def format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def print_table(title: str, rows: Iterable[Row]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print(f"### {title}\n\n| Case | Ours | Baselines | Ratio | Bound | Of bound | Note |")
    print("|---" * 7 + "|")
    ratios, summary, flops = [], "", 0.0
    for row in rows:
        baselines = ", ".join(
            f"{name} {format_duration(seconds)}" for name, seconds in row.baselines.items()
        )
        ratio, bound = "", ["", ""]
        if row.baselines:
            ratios.append(min(row.baselines.values()) / row.seconds)
            ratio = f"{ratios[-1]:.2f}"
        if row.operations:
            flops = max(flops, measure_matmul_flops())  # a slow measurement would loosen the bound
            min_seconds = row.operations / flops
            bound = [format_duration(min_seconds), f"{min_seconds / row.seconds:.0%}"]
            summary = f"Matrix multiplication: {flops / 1e9:.0f} GFLOP/s."
        cells = [row.case, format_duration(row.seconds), baselines, ratio, *bound, row.note]
        print("|", " | ".join(cells), "|", flush=True)
    if ratios:
        summary = f"Geometric mean of the ratios: {geometric_mean(ratios):.2f}. {summary}"
    print(f"\n{summary.strip()}\n", flush=True)
