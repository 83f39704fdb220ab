"""Splitting CSV and TSV lines into records, in linear time also if quotes are unbalanced."""

import csv
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import tee
from typing import NamedTuple

_FIELD_SIZE_LOCK = threading.Lock()
MISSING_VALUE_MARKERS = frozenset({"NA", "N/A", "n/a", "<NA>", "NULL", "null", "NaN", r"\N"})
_QUOTED_MARKER = re.compile(f'"({"|".join(map(re.escape, MISSING_VALUE_MARKERS))})"')


class Record(NamedTuple):
    """One row of a table.

    Attributes:
        cells: None if a quoted field is not closed.
        line: the record's first line as written.
        delimiter: empty for a worksheet.
        quoted_markers: the indices of the cells that hold a missing-value marker in quotes.
    """

    number: int
    cells: list[str] | None
    line: str
    delimiter: str
    quoted_markers: Sequence[int] = ()


def split_records(lines: Sequence[str], delimiter: str) -> Iterator[Record]:
    """Yield each record with its line number. Blank lines are skipped."""
    start = rejected_end = 0
    while start < len(lines):
        # A record that starts inside a rejected one and spans lines would continue in the same
        # parser state and fail again. Limiting it to one line keeps the total time linear.
        stop = start + 1 if start < rejected_end else len(lines)
        cells, line_count = _parse_record(map(lines.__getitem__, range(start, stop)), delimiter)
        # Most TSV files do not quote at all, so a quotation mark may be part of the text.
        if cells is None or (delimiter == "\t" and line_count > 1 and "\t" in "".join(cells)):
            rejected_end = max(rejected_end, start + line_count - 1)
            cells, line_count = lines[start].split("\t") if delimiter == "\t" else None, 1
        if cells is None or len(cells) > 1 or lines[start].strip():
            cells = cells and [cell.strip() for cell in cells]
            quoted = _find_quoted_markers(lines[start : start + line_count], cells, delimiter)
            yield Record(start + 1, cells, lines[start], delimiter, quoted)
        start += line_count


def _parse_record(lines: Iterable[str], delimiter: str) -> tuple[list[str] | None, int]:
    """Return the cells of the first record, or None if it is invalid, and its line count."""
    # The strict reader rejects spaces after a closing quote, so a second attempt removes them.
    original, copy = tee(lines)
    trimmed = (line.rstrip(" ") if line.rstrip(" ").endswith('"') else line for line in copy)
    with _FIELD_SIZE_LOCK:  # the limit is global to the process
        previous_limit = csv.field_size_limit(2**31 - 1)  # the maximum on every platform
        try:
            for attempt in (original, trimmed):
                terminated = (line + "\n" for line in attempt)
                reader = csv.reader(
                    terminated, delimiter=delimiter, skipinitialspace=True, strict=True
                )
                with suppress(csv.Error):
                    return next(reader), reader.line_num
            return None, reader.line_num
        finally:
            csv.field_size_limit(previous_limit)


def _find_quoted_markers(
    lines: Sequence[str], cells: list[str] | None, delimiter: str
) -> list[int]:
    """The reader does not report quoting, so erase the quoted markers and compare the cells."""
    if not cells or MISSING_VALUE_MARKERS.isdisjoint(cells):
        return []
    erased, _ = _parse_record((_QUOTED_MARKER.sub('" "', line) for line in lines), delimiter)
    return [index for index, cell in enumerate(erased or ()) if not cell.strip()]
