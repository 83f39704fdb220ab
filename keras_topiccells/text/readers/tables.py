"""Tables from CSV, TSV and worksheets: header detection, and validation of each record."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, pairwise
from statistics import mode

from keras_topiccells.text.readers.columns import Columns, Selection
from keras_topiccells.text.readers.delimited import MISSING_VALUE_MARKERS, Record, split_records
from keras_topiccells.text.rows import (
    Row,
    has_final_punctuation,
    is_sentence,
    make_error_row,
    make_record,
    normalize_name,
)

_DELIMITERS = "\t;,|"
_SAMPLE_SIZE = 30  # records that are searched for the header, which may follow titles and notes
_SPREADSHEET_ERROR = re.compile(r"#(N/A|(DIV/0|NULL|NUM|REF|VALUE)!|NAME\?)")
_UPPERCASE_CODE = re.compile(r"(?!YES$|TRUE$)[A-Z]{2,4}")

_Samples = Mapping[str, list[Record]]  # the first non-empty records for each delimiter


def is_table(lines: Sequence[str], columns: Columns) -> bool:
    """Whether lines of unknown format are a table, rather than one input each."""
    samples = _sample_lines(lines)
    if header := _find_header(samples, columns):
        names = _list_nonempty_cells(header)
        # If inputs may be one per line, `words, text, book` is three topics and no header.
        primary_only = not columns.need_text and header.delimiter != "\t"
        inputs, texts = columns.match_names(names, primary_only)
        if columns.input_names or (inputs and (texts or "id" in map(normalize_name, names))):
            return True
    return _find_headerless_delimiter(samples) == "\t"


def read_delimited_table(lines: Sequence[str], name: str, columns: Columns) -> Iterator[Row]:
    """Read the lines of a CSV or TSV file."""
    header = _require_header(_sample_lines(lines), name, columns)
    records = list(split_records(lines, header.delimiter))
    return _read_records(records, header, f"{name}, line", columns)


def read_worksheets(
    sheets: Mapping[str, list[Record]], name: str, columns: Columns
) -> Iterator[Row]:
    """Read the one worksheet that has the requested columns."""
    samples = {title: {"": _sample_records(records)} for title, records in sheets.items()}
    scores = {title: _score_worksheet(each, columns) for title, each in samples.items() if each[""]}
    titles = [title for title, score in scores.items() if score == max(scores.values())]
    if not titles:
        return iter(())
    if len(titles) > 1 and scores[titles[0]][0]:
        raise ValueError(
            f"{name}: the sheets {', '.join(map(repr, titles))} all hold examples. "
            "Hide or delete all but one."
        )
    name = f"{name}, sheet {titles[0]!r}"
    header = _require_header(samples[titles[0]], name, columns)
    return _read_records(sheets[titles[0]], header, f"{name}, row", columns)


def _score_worksheet(samples: _Samples, columns: Columns) -> tuple[int, bool]:
    header = _find_header(samples, columns)
    return _score_header(header, columns) if header else (0, False)


def _list_nonempty_cells(record: Record) -> list[str]:
    return [cell for cell in record.cells or () if cell]


def _is_blank(record: Record) -> bool:
    return record.cells is not None and not any(record.cells)


def _sample_records(records: Iterable[Record]) -> list[Record]:
    return list(islice((record for record in records if not _is_blank(record)), _SAMPLE_SIZE))


def _sample_lines(lines: Sequence[str]) -> _Samples:
    return {each: _sample_records(split_records(lines, each)) for each in _DELIMITERS}


def _require_header(samples: _Samples, name: str, columns: Columns) -> Record:
    if header := _find_header(samples, columns):
        return header
    delimiter = _find_headerless_delimiter(samples)
    if delimiter is not None and not (columns.input_names or columns.text_name):
        return Record(0, ["input", "text"], "", delimiter)  # the number 0 marks an implicit header
    expected = [
        *(columns.input_names or ["input"]),
        *[columns.text_name or "text"] * columns.need_text,
    ]
    first_line = next((records[0].line for records in samples.values() if records), "")
    raise ValueError(
        f"{name}: found no header that names {' and '.join(map(repr, expected))}; the file starts "
        f"with {first_line!r:.80}. Add one, or name your columns with `input_column`"
        + " and `text_column`" * columns.need_text
        + ". If each column is a slot, set `input_column` to all."
    )


def _score_header(record: Record, columns: Columns) -> tuple[int, bool]:
    """Return how many of input and text `record` names, and whether it has several cells."""
    names = _list_nonempty_cells(record)
    return sum(map(bool, columns.match_names(names))), len(names) > 1


def _find_header(samples: _Samples, columns: Columns) -> Record | None:
    """Return the first record with the highest `_score_header`."""
    if columns.is_all_selected() and not columns.need_text:
        return _find_header_by_shape(samples)
    candidates = []
    for records in samples.values():
        follows_examples = False
        for record in records:
            role_count, has_several_cells = _score_header(record, columns)
            follows_examples |= has_several_cells and any(map(is_sentence, record.cells or ()))
            # One default name among examples is a topic that happens to be "text" or "act".
            if role_count > follows_examples:
                candidates.append(record)
    return max(candidates, key=lambda record: _score_header(record, columns), default=None)


def _find_header_by_shape(samples: _Samples) -> Record | None:
    """Return the first record with the most names, for the delimiter with the most equal widths."""

    def count_names(record: Record) -> int:
        # pandas and R leave the name of the index column empty.
        return len(_list_nonempty_cells(record)) + (not (record.cells or [""])[0])

    best, best_score = None, (-1, 0)
    for records in samples.values():
        if widths := [len(record.cells) for record in records if record.cells]:
            width = mode(widths)
            if (score := (widths.count(width) * (width > 1), width)) > best_score:
                candidates = (record for record in records if len(record.cells or ()) == width)
                best, best_score = max(candidates, key=count_names), score
    return best


def _find_headerless_delimiter(samples: _Samples) -> str | None:
    """Return the delimiter that splits most records into an input and a sentence."""
    delimiters = []
    for delimiter, records in samples.items():
        rows = map(_list_nonempty_cells, records)
        is_pair = [len(row) == 2 and _is_balanced(row[0]) and is_sentence(row[1]) for row in rows]
        if is_pair and is_pair[0] and 2 * sum(is_pair) > len(is_pair):
            delimiters.append(delimiter)
    # `dog;ball,The dog has a ball.` splits at either delimiter, so it requires a header.
    return delimiters[0] if len(delimiters) == 1 or "\t" in delimiters else None


def _is_balanced(value: str) -> bool:
    return all(value.count(opening) == value.count(closing) for opening, closing in ("()", "[]"))


def _read_records(
    records: Sequence[Record], header: Record, location_prefix: str, columns: Columns
) -> Iterator[Row]:
    names = header.cells or []
    body = _select_body(records, header)
    sample = [dict(zip(names, record.cells or ())) for record in _sample_records(body)]
    selection = columns.select_names(names, sample, f"{location_prefix} {header.number}")
    names = names[: max(index for index, name in enumerate(names) if name) + 1]
    code_columns = _find_code_columns(body)
    for record in body:
        location = f"{location_prefix} {record.number}"
        if _is_blank(record):
            yield Row("", None, location, is_blank=True)
        elif message := _describe_syntax_error(record, names, header, selection):
            yield make_error_row(record.line, location, message)
        else:
            _report_merged_records(record, location)
            cells = _clear_missing_values(record, names, selection.text_name, code_columns)
            yield from columns.extract_rows(make_record([*zip(names, cells)]), selection, location)


def _select_body(records: Sequence[Record], header: Record) -> list[Record]:
    """Return the records after `header`, without repeated headers, code fences and final blanks."""
    names = list(map(normalize_name, _list_nonempty_cells(header)))
    body = [
        record
        for record in records
        if record.number > header.number
        and record.line.strip() != "```"
        and not (header.number and list(map(normalize_name, _list_nonempty_cells(record))) == names)
    ]
    while body and _is_blank(body[-1]):
        body.pop()
    return body


def _describe_syntax_error(
    record: Record, names: Sequence[str], header: Record, selection: Selection
) -> str | None:
    cells = record.cells
    if cells is None:
        return 'a quotation mark is not closed. Inside a quoted field, write it twice ("").'
    if not header.delimiter:
        return None
    remedy = f"Put a field that holds {header.delimiter!r} in double quotes."
    if any(cells[len(names) :]):
        return f"{len(cells)} fields where {len(names)} are expected. {remedy}"
    # An unquoted comma in a text moves its remainder into an unused last column, and the field
    # count still matches. Unlike a delimiter, such a comma is followed by a space.
    if (
        selection.text_name
        and header.delimiter == ","
        and ", " not in header.line
        and names[-1] not in (*selection.input_names, selection.text_name)
        and not has_final_punctuation(dict(zip(names, cells)).get(selection.text_name, ""))
        and any(a and b and f"{a}, {b}" in record.line for a, b in pairwise(cells))
    ):
        return f"a field seems to continue into {names[-1]!r}. {remedy}"
    return None


def _report_merged_records(record: Record, location: str) -> None:
    """Two stray quotation marks make the records between them one valid multi-line field."""
    for cell in record.cells or ():
        lines = list(filter(str.strip, cell.split("\n")[1:])) if "\n" in cell else []
        if (
            lines
            and record.delimiter
            and all(re.search(re.escape(record.delimiter) + "[A-Za-z]", line) for line in lines)
        ):
            warnings.warn(
                f"{location}: a quoted field spans {len(lines) + 1} lines that look like rows. "
                'If they are rows, quote each field and write its quotation marks twice ("").',
                stacklevel=2,
            )


def _find_code_columns(records: Iterable[Record]) -> set[int]:
    """Return the indices of the columns of upper-case codes, in which "NA" is a value."""
    kinds = {
        (index, bool(_UPPERCASE_CODE.fullmatch(cell)))
        for record in records
        for index, cell in enumerate(record.cells or ())
        if cell and cell not in MISSING_VALUE_MARKERS
    }
    return {index for index, _ in kinds if (index, False) not in kinds}


def _clear_missing_values(
    record: Record, names: Sequence[str], text_name: str | None, code_columns: set[int]
) -> Iterator[str]:
    """Yield the cells, with an empty string for each one that marks a missing value."""
    text = dict(zip(names, record.cells or ())).get(text_name, "") if text_name else ""
    for index, (name, cell) in enumerate(zip(names, record.cells or ())):
        is_missing = cell in MISSING_VALUE_MARKERS and not (
            index in record.quoted_markers
            or (cell == "NA" and index in code_columns)
            or (name != text_name and re.search(rf"(?<!\w){re.escape(cell)}(?!\w)", text))
        )
        yield "" if is_missing or _SPREADSHEET_ERROR.fullmatch(cell) else cell
