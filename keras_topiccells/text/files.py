"""Examples from any of the supported files, or from memory."""

import io
import json
import os
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_topiccells.text.readers.columns import Columns
from keras_topiccells.text.readers.dataframes import read_data_frame
from keras_topiccells.text.readers.encodings import decode_text
from keras_topiccells.text.readers.records import (
    Item,
    list_lines,
    parse_json_items,
    read_items,
    remove_comments,
)
from keras_topiccells.text.rows import Row, is_data_frame, is_empty, make_error_row, make_rows

Source = str | os.PathLike | Iterable[Any]
_TOPIC_MARKER = "</d>"
_TABLE_SUFFIXES = (".csv", ".tsv")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_DATA_SUFFIXES = (*_TABLE_SUFFIXES, *_JSON_SUFFIXES, ".txt", ".xlsx")
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[\[{"])')


def read_text(path: str | os.PathLike, encoding: str | None = None) -> str:
    """Return the content of a text file, with `\\n` for every line ending."""
    return decode_text(_read_bytes(path), str(path), encoding)


def read_json(path: str | os.PathLike) -> Any:
    """Return the value in a JSON file that may have comment lines, as RNNLG's do."""
    return json.loads(remove_comments(read_text(path)))


def read_rows(
    source: Source,
    texts: Source | None = None,
    input_column: str | Sequence[str] | None = None,
    text_column: str | None = None,
    need_text: bool = True,
    encoding: str | None = None,
) -> list[Row]:
    """Read examples. An invalid one is a row with an `error`; an invalid file raises ValueError.

    Args:
        source: pairs, dicts or a data frame, or the path of a CSV, TSV, .xlsx, JSON or JSON Lines
            file or of `text </d> topics` lines.
        texts: the texts, as a list or a file with one per line, if `source` holds only the inputs.
        input_column: the input column, or several that together make a record; "all" is every
            column but the text and `id`.
        text_column: the text column.
        need_text: False to read only inputs, which may then also be one per line.
        encoding: the encoding of text files; None for UTF-8.

    >>> read_rows([{"Topics": "sun", "Sentence": "The sun is up."}])
    [Row(input='sun', text='The sun is up.', where='example 1', error=None, is_blank=False)]
    """
    columns = Columns(_list_names(input_column), text_column, need_text)
    if texts is not None:
        all_rows = _read_aligned_sources(source, texts, need_text, encoding)
    elif isinstance(source, str | os.PathLike):
        all_rows = _read_file(_read_bytes(source), Path(source), columns, encoding)
    else:
        all_rows = read_items(_list_items(source, encoding), columns)
    if not (rows := [row for row in all_rows if not (need_text and row.is_blank)]):
        raise ValueError(f"{source if _is_path(source) else 'The data'} holds no examples.")
    return rows


def read_inputs(
    inputs: Source, input_column: str | Sequence[str] | None = None, encoding: str | None = None
) -> list[Row]:
    """Read the inputs in a list, a data frame, a binary stream or the file at a `Path`.

    A string is one input.
    """
    if isinstance(inputs, io.BufferedIOBase):
        columns = Columns(_list_names(input_column), need_text=False)
        return list(_read_file(inputs.read(), Path("standard input"), columns, encoding))
    if isinstance(inputs, str) and inputs.lower().endswith(_DATA_SUFFIXES):
        # The file is not read, since a string may come from an untrusted caller.
        raise ValueError(
            f"A string is one input, but {inputs!r:.60} looks like a file. "
            "Pass a pathlib.Path to read the file, or a list of inputs."
        )
    values = [inputs] if isinstance(inputs, str | Mapping) else inputs
    if isinstance(values, os.PathLike) or is_data_frame(values) or input_column:
        return read_rows(values, input_column=input_column, need_text=False, encoding=encoding)
    if not isinstance(values, Iterable):
        raise TypeError(f"`inputs` must be a list of inputs or a Path, got {inputs!r:.60}.")
    return [
        make_rows(value, None, f"input {number}", need_text=False)[0]
        for number, value in enumerate(_list_values(values), 1)
    ]


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _read_bytes(path: str | os.PathLike) -> bytes:
    return Path(os.path.expanduser(path)).read_bytes()


def _list_names(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _list_values(collection: Any) -> list[Any]:
    if is_data_frame(collection):
        return read_data_frame(collection)
    if hasattr(collection, "to_pylist"):  # an Arrow array iterates over Arrow scalars
        return collection.to_pylist()
    return [list(x) if isinstance(x, np.ndarray) and x.ndim else x for x in collection]


def _list_items(source: Any, encoding: str | None) -> list[Item]:
    """Return the lines of a file or the items of a collection, each with its location."""
    if _is_path(source):
        lines = read_text(source, encoding).rstrip().split("\n")
        return [(f"{source}, line {number}", line) for number, line in enumerate(lines, 1)]
    if isinstance(source, Mapping) or not (is_data_frame(source) or isinstance(source, Iterable)):
        raise TypeError(
            f"The data must be a path or a list of examples, got {reprlib.repr(source)}."
        )
    return [(f"example {number}", item) for number, item in enumerate(_list_values(source), 1)]


def _read_aligned_sources(
    source: Source, texts: Source, need_text: bool, encoding: str | None
) -> Iterator[Row]:
    inputs, outputs = _list_items(source, encoding), _list_items(texts, encoding)
    if len(inputs) != len(outputs):
        first, second = (f" in {part}" if _is_path(part) else "" for part in (source, texts))
        raise ValueError(
            f"There are {len(inputs)} inputs{first} but {len(outputs)} texts{second}. "
            "Each input needs its text on the same line."
        )
    for (location, value), (_, text) in zip(inputs, outputs):
        if not (is_empty(value) and is_empty(text)):
            yield from make_rows(value, text, location, need_text)


def _read_file(data: bytes, path: Path, columns: Columns, encoding: str | None) -> Iterator[Row]:
    # The readers are imported on demand, to keep start-up fast.
    from keras_topiccells.text.readers.tables import is_table, read_delimited_table, read_worksheets

    name, suffix = str(path), path.suffix.lower()
    if data.startswith(b"PK\x03\x04") and b"xl/workbook.xml" in data:  # the ZIP archive of an .xlsx
        from keras_topiccells.text.readers.workbooks import read_workbook

        return read_worksheets(read_workbook(data, name), name, columns)
    content = decode_text(data, name, encoding)
    lines = content.split("\n")
    if not content.strip():
        return iter(())
    if suffix in _TABLE_SUFFIXES:
        return read_delimited_table(lines, name, columns)
    if suffix in _JSON_SUFFIXES or _JSON_START.match(content):
        return read_items(parse_json_items(content, name, columns), columns)
    if _TOPIC_MARKER in content:
        return _read_marked_lines(content, name, columns.need_text)
    if is_table(lines, columns):
        return read_delimited_table(lines, name, columns)
    if columns.need_text:
        raise ValueError(
            f"{name}: found no texts beside the inputs. Pass a table with the columns 'input' and "
            f"'text', `text {_TOPIC_MARKER} topics` lines, or a second file with one text per line."
        )
    return (
        make_rows(line, None, location, need_text=False)[0]
        for location, line in list_lines(content, name)
    )


def _read_marked_lines(content: str, name: str, need_text: bool) -> Iterator[Row]:
    """Read the format of the MTA-LSTM authors' corpora."""
    for location, line in list_lines(content, name):
        text, marker, topics = line.rpartition(_TOPIC_MARKER)
        if marker:
            yield from make_rows(topics, text, location, need_text)
        else:
            yield make_error_row(line, location, f"no {_TOPIC_MARKER} separates text and topics.")
