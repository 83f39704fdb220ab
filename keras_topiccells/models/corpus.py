"""From the rows of a data file to the pairs that a generator trains on or is scored on."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from keras_topiccells.models.options import MAX_TEXT_TOKENS
from keras_topiccells.text.rows import Row, parse_inputs
from keras_topiccells.text.tokens import tokenize_text

Condition = TypeVar("Condition", bound=Hashable)  # a parsed input: an act, or topics
Pair = tuple[Condition, str]

_MAX_TEXT_CHARACTERS = 20 * MAX_TEXT_TOKENS
_MAX_LISTED_ERRORS = 10


def _mark_long_text(row: Row) -> Row:
    """Return `row`, with an error if its text is over the limit."""
    size = len(row.text or "")
    if size <= MAX_TEXT_TOKENS or (
        size <= _MAX_TEXT_CHARACTERS and len(tokenize_text(row.text or "")) <= MAX_TEXT_TOKENS
    ):
        return row
    return row._replace(
        error=f"the text has {size} characters, which is over the limit of {MAX_TEXT_TOKENS} "
        f"tokens or {_MAX_TEXT_CHARACTERS} characters. Split or shorten it."
    )


def parse_pairs(
    rows: Sequence[Row], parse: Callable[[object], Condition], skip_bad_rows: bool
) -> tuple[list[Pair[Condition]], list[Row]]:
    """Return the usable rows as pairs, and the others.

    Unusable rows raise one ValueError; with `skip_bad_rows` each is a warning, unless all are.
    """
    results = list(zip(rows, parse_inputs(map(_mark_long_text, rows), parse)))
    errors = [str(result) for _, result in results if isinstance(result, ValueError)]
    if errors and (not skip_bad_rows or len(errors) == len(rows)):
        alternative = "" if len(errors) == len(rows) else ", or pass `skip_bad_rows`"
        lines = [f"{len(errors)} of {len(rows)} rows cannot be used. Correct them{alternative}."]
        lines += errors[:_MAX_LISTED_ERRORS]
        if len(errors) > _MAX_LISTED_ERRORS:
            lines.append(f"... and {len(errors) - _MAX_LISTED_ERRORS} more")
        raise ValueError("\n  ".join(lines))
    for error in errors:
        warnings.warn(f"Skipped {error}", stacklevel=3)
    return (
        [(result, row.text or "") for row, result in results if not isinstance(result, ValueError)],
        [row for row, result in results if isinstance(result, ValueError)],
    )
