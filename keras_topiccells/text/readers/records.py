"""JSON, JSON Lines and Python values: examples as objects, as pairs or as columns."""

import json
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from keras_topiccells.text.readers.columns import Columns
from keras_topiccells.text.rows import (
    JSON_DECODER,
    Row,
    is_empty,
    is_sentence,
    make_error_row,
    make_record,
    make_rows,
)
from keras_topiccells.text.topics import has_topic_delimiters

Item = tuple[str, Any]  # a location and the value at it

_COMMENT_LINE = re.compile(r"^[ \t]*(#|//|```).*", re.MULTILINE)  # RNNLG's files start with five
_ITEM_SEPARATOR = re.compile(r"[\s,]*")
_SAMPLE_SIZE = 30


def remove_comments(content: str) -> str:
    """Empty the comment lines. No JSON string holds a line break, so none is modified."""
    return _COMMENT_LINE.sub("", content)


def list_lines(content: str, name: str) -> list[Item]:
    """Return the lines of a file that are not blank."""
    lines = enumerate(content.split("\n"), 1)
    return [(f"{name}, line {number}", line) for number, line in lines if line.strip()]


def parse_json_items(content: str, name: str, columns: Columns) -> list[Item]:
    """Return each example of a JSON or JSON Lines file, whichever suffix it has."""
    content = remove_comments(content)
    try:
        document = JSON_DECODER.decode(content)
    except (ValueError, RecursionError) as error:
        items = [_parse_line(line, location) for location, line in list_lines(content, name)]
        valid_count = sum(isinstance(item, dict | list) for _, item in items)
        opens_array = re.match(r"\s*\[[^\S\n]*[\n{]", content)
        is_json_lines = _has_json_lines_suffix(name) and valid_count
        if not items or ((is_json_lines or 2 * valid_count >= len(items)) and not opens_array):
            return items
        line_number = getattr(error, "lineno", 1)
        raise ValueError(f"{name}, line {line_number}: {_describe_error(error)}") from None
    if isinstance(document, dict):
        return _list_object_items(document, name, columns)
    if isinstance(document, list):
        return list(_iterate_array_items(content, name))
    return [(name, document)]


def _has_json_lines_suffix(name: str) -> bool:
    return name.lower().endswith((".jsonl", ".ndjson"))


def _describe_error(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        detail = f"{error.msg}, column {error.colno}"
    else:
        detail = "nested too deeply" if isinstance(error, RecursionError) else "integer too long"
    return f"not valid JSON ({detail}). Correct it."


def _parse_line(line: str, location: str) -> Item:
    """Return the item of one line. That of an invalid line is a `Row` with the error."""
    try:
        return location, JSON_DECODER.decode(line.rstrip().removesuffix(","))
    except (ValueError, RecursionError) as error:
        return location, make_error_row(line, location, _describe_error(error))


def _iterate_array_items(content: str, name: str) -> Iterator[Item]:
    """Yield the items of a valid JSON array, each with the line on which it starts."""
    line, start, end = 1, 0, content.index("[") + 1
    is_multiline = "\n" in content.strip()
    for index in range(1, len(content)):
        position = _ITEM_SEPARATOR.match(content, end).end()  # type: ignore[union-attr]
        if content[position] == "]":
            return
        line, start = line + content.count("\n", start, position), position
        item, end = JSON_DECODER.raw_decode(content, position)
        yield f"{name}, line {line}" if is_multiline else f"{name}, item {index}", item


def _list_object_items(document: dict, name: str, columns: Columns) -> list[Item]:
    """Return the examples of one JSON object: its columns, its values, its only list, or itself."""
    values = list(document.values())
    if values and all(isinstance(value, dict) for value in values):
        inputs, texts = columns.match_names(document)
        if texts or all(key.isdigit() for value in values for key in value):
            return _transpose_columns(document, name)
        if not inputs or columns.is_all_selected():
            return [(f"{name}, item {key!r}", value) for key, value in document.items()]
    keys = [
        key
        for key, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict | list)
    ]
    if not _has_json_lines_suffix(name) and _is_columnar(document, columns):
        lengths = {key: len(value) for key, value in document.items() if isinstance(value, list)}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"{name}: the columns differ in length, {lengths}. Align them.")
        return _transpose_columns({key: dict(enumerate(document[key], 1)) for key in lengths}, name)
    if len(keys) != 1 or all(columns.match_names(document)):
        return [(f"{name}, line 1", document)]
    items = [(f"{name}, item {i} of {keys[0]!r}", x) for i, x in enumerate(document[keys[0]], 1)]
    names = document.get("columns")  # as pandas writes with orient="split"
    return _apply_header(names, items) if isinstance(names, list) else items


def _is_columnar(document: dict, columns: Columns) -> bool:
    """Whether `document` has a list for each column, rather than being one example."""
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    inputs, texts = columns.match_names(lists, primary_only=not columns.need_text)
    if not inputs or "columns" in lists or any(isinstance(x, dict) for x in lists[inputs[0]][:1]):
        return bool(inputs and texts)
    if texts or columns.need_text:
        return bool(texts)
    if columns.is_all_selected():
        return len(lists) == len(document)
    # `{"topics": ["dog", "ball"]}` is one input.
    return any(not isinstance(x, str) or has_topic_delimiters(x) for x in lists[inputs[0]])


def _transpose_columns(document: Mapping[str, dict], name: str) -> list[Item]:
    rows: dict[object, list[tuple[str, object]]] = {}
    for column_name, column in document.items():
        for key, value in column.items():
            rows.setdefault(key, []).append((column_name, value))
    return [(f"{name}, item {key!r}", make_record(pairs)) for key, pairs in rows.items()]


def _apply_header(names: Sequence[object], items: Sequence[Item]) -> list[Item]:
    """Convert each item that is a list of one value for each name to an object."""
    return [
        (location, make_record([*zip(map(str, names), x)]) if _is_list(x, len(names)) else x)
        for location, x in items
    ]


def _is_list(item: object, *lengths: int) -> bool:
    return isinstance(item, list | tuple) and not isinstance(item, Row) and len(item) in lengths


def _has_input_field(names: Sequence[str], columns: Columns) -> bool:
    """Whether objects hold their input in named fields; otherwise each is a record of slots."""
    if columns.need_text or columns.input_names or columns.match_names(names, primary_only=True)[0]:
        return True
    inputs, texts = columns.match_names(names)
    return bool(inputs) and not set(names) - {*inputs, *texts, "id"}


def _normalize_keys(item: Mapping[Any, Any]) -> dict[str, Any]:
    return make_record([(str(key).strip().lower(), value) for key, value in item.items()])


def read_items(items: Sequence[Item], columns: Columns) -> Iterator[Row]:
    """Yield rows from objects with named fields, `[input, text]` pairs and RNNLG's triples."""
    first = items[0][1] if items else None
    if isinstance(first, list | tuple) and all(columns.match_names(first, not columns.need_text)):
        items = _apply_header(first, items[1:])
    # Unless the second value is a sentence, three values may be an id, an input and a text, and
    # if only inputs are read, two may be two topics.
    sentence_count = sum(_is_list(item, 2, 3) and is_sentence(item[1]) for _, item in items)
    pair_lengths = [2, 3] if 2 * sentence_count > len(items) else [2] * columns.need_text
    # Columns are selected once for all objects, so that one without its text is an error.
    objects = {i: _normalize_keys(x) for i, (_, x) in enumerate(items) if isinstance(x, Mapping)}
    names = list(dict.fromkeys(name for record in objects.values() for name in record))
    selection = None
    if objects and _has_input_field(names, columns):
        sample = list(objects.values())[:_SAMPLE_SIZE]
        selection = columns.select_names(names, sample, location=items[min(objects)][0])
    for index, (location, item) in enumerate(items):
        if isinstance(item, Row) and item.error:
            yield item
        elif objects.get(index) and all(is_empty(value) for _, value in item.items()):
            yield Row("", None, location, is_blank=True)
        elif selection and index in objects:
            yield from columns.extract_rows(objects[index], selection, location)
        elif _is_list(item, *pair_lengths):
            yield from make_rows(item[0], item[1], location, columns.need_text)
        elif not columns.need_text:
            yield from make_rows(item, None, location, need_text=False)
        else:
            message = f"expected an (input, text) pair or named fields, got {reprlib.repr(item)}."
            yield make_error_row(item, location, message)
