"""Results as text and as HTML tables for notebooks."""

import html
from collections.abc import Iterable, Mapping, Sequence

# Notebooks render text between dollar signs as a formula, unless one of these classes is set.
_TABLE_TAG = '<table class="dataframe tex2jax_ignore mathjax_ignore">'


def format_input(value: object) -> str:
    """Format an input as a user would type it: slots with `=`, and topics with commas."""
    if isinstance(value, Mapping):
        value = list(value.items())
    if not isinstance(value, list | tuple):
        return str(value)
    if all(isinstance(each, list | tuple) and len(each) == 2 for each in value):
        return "; ".join(f"{slot}={format_input(slot_value)}" for slot, slot_value in value)
    return ", ".join(map(str, value))


def format_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], numeric_column: int, note: str = ""
) -> str:
    """Return an HTML table of escaped cells, with `numeric_column` aligned to the right."""

    def format_row(tag: str, cells: Sequence[str]) -> str:
        sides = ("right" if index == numeric_column else "left" for index in range(len(cells)))
        elements = (
            f'<{tag} style="text-align:{side}; vertical-align:top">{html.escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells)
        )
        return f"<tr>{''.join(elements)}</tr>"

    head, body = format_row("th", header), "\n".join(format_row("td", row) for row in rows)
    footer = f"<p>{html.escape(note)}</p>" if note else ""
    return f"{_TABLE_TAG}<thead>{head}</thead>\n<tbody>{body}</tbody></table>{footer}"
