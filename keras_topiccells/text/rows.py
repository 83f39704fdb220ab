"""Examples as they were read: conversion to strict JSON values, and validation."""

import ast
import datetime
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Number
from typing import Any, NamedTuple, TypeVar

import numpy as np

from keras_topiccells.text.tokens import tokenize_text

_Parsed = TypeVar("_Parsed")
MAX_NESTING_DEPTH = 10
_MAX_INTEGER_BITS = 1000
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f\x7f\ud800-\udfff]")


class MultiDict(dict):
    """A record whose `items` include every occurrence of a repeated key, in order."""

    def __init__(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        self._pairs = list(pairs)
        super().__init__(self._pairs)

    def items(self) -> list[tuple[Any, Any]]:  # type: ignore[override]
        return self._pairs


def make_record(pairs: Sequence[tuple[Any, Any]]) -> dict[Any, Any]:
    """Return a dict of `pairs`, or a `MultiDict` if a key repeats."""
    record = dict(pairs)
    return record if len(record) == len(pairs) else MultiDict(pairs)


# A decimal such as 10.50 stays a string, so that it is copied as written.
JSON_DECODER = json.JSONDecoder(parse_float=str, object_pairs_hook=make_record)


def parse_literal(text: str) -> object:
    """Parse a JSON or Python literal from a table cell. Return None if `text` is neither."""
    for parse in (JSON_DECODER.decode, ast.literal_eval):
        # Python's parser reports a stack overflow as MemoryError.
        with suppress(
            ValueError, TypeError, SyntaxError, RecursionError, MemoryError, OverflowError
        ):
            return convert_to_json(parse(text))
    return None


def is_empty(value: object) -> bool:
    """Whether `value` is None, whitespace, NaN, or the missing value of NumPy or pandas."""
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float | np.floating | np.datetime64):
        return bool(value != value)
    return (
        value is None
        or type(value).__name__ in ("NAType", "NaTType")
        or (isinstance(value, Decimal) and value.is_nan())
    )


def check_characters(field_name: str, value: object) -> None:
    """Raise ValueError if a string in `value` has a control character or a lone surrogate."""
    if isinstance(value, str) and (match := _CONTROL_CHARACTER.search(value)):
        raise ValueError(f"the {field_name} holds the control character {match[0]!r}. Remove it.")
    if isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            check_characters(field_name, item)


def convert_to_json(value: object, depth: int = 0) -> Any:
    """Return `value` in types that strict JSON can serialize, or raise ValueError.

    A mapping with repeated keys becomes a list of pairs.

    >>> convert_to_json({"a": np.float32(4.3), "b": datetime.date(2024, 5, 1), "c": math.nan})
    {'a': 4.3, 'b': '2024-05-01', 'c': None}
    """
    if isinstance(value, str):
        return str.__str__(value)
    if depth > MAX_NESTING_DEPTH:
        raise ValueError(f"a value is nested over {MAX_NESTING_DEPTH} levels deep. Flatten it.")
    if is_empty(value):
        return None
    if isinstance(value, Mapping):
        pairs = [(str(key), convert_to_json(item, depth + 1)) for key, item in value.items()]
        return dict(pairs) if len(dict(pairs)) == len(pairs) else pairs
    if isinstance(value, np.ndarray) and not value.ndim:
        return convert_to_json(value[()], depth + 1)
    if isinstance(value, list | tuple | np.ndarray):
        items = [convert_to_json(item, depth + 1) for item in value]
        # A named tuple, such as an `Act`, keeps its type.
        return getattr(value, "_make", tuple)(items) if isinstance(value, tuple) else items
    if hasattr(value, "to_list"):  # a series
        return convert_to_json(value.to_list(), depth + 1)
    return _convert_scalar(value)


def _convert_scalar(value: object) -> str | int | float | None:
    if isinstance(value, float | np.floating):
        # `str` gives the shortest decimal at the value's own precision.
        return float(str(value)) if math.isfinite(value) else str(value)
    if isinstance(value, np.generic):
        value = (value.astype("M8[us]") if isinstance(value, np.datetime64) else value).item()
    if isinstance(value, int):
        if value.bit_length() > _MAX_INTEGER_BITS:
            raise ValueError(f"an integer has over {_MAX_INTEGER_BITS} bits. Shorten it.")
        return value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, Number | datetime.date | datetime.time | datetime.timedelta):
        return str(value)
    raise ValueError(
        f"a value has the type {type(value).__name__}. Convert it to a string or a list."
    )


def is_data_frame(source: object) -> bool:
    """Whether `source` is a data frame. No data frame library is imported."""
    return hasattr(type(source), "columns")


class Row(NamedTuple):
    """An example.

    Attributes:
        input: a value that strict JSON can serialize, also if the row has an `error`.
        where: the file and line, or the index in a collection.
        is_blank: a row of empty cells, kept so that outputs align with the rows of a table.
    """

    input: Any
    text: str | None
    where: str
    error: str | None = None
    is_blank: bool = False


def is_sentence(value: object) -> bool:
    """Whether `value` is a text, rather than a column name or a topic."""
    return isinstance(value, str) and (len(value.split()) >= 4 or has_final_punctuation(value))


def has_final_punctuation(text: str) -> bool:
    """Whether `text` ends with a sentence terminator."""
    return text.rstrip().endswith(tuple(".!?。！？"))


def normalize_name(name: object) -> str:
    """Return `name` in lower case, without whitespace, underscores and hyphens."""
    return "".join(str(name).split()).replace("_", "").replace("-", "").casefold()


def normalize_text(text: str) -> str:
    """Return `text` in Unicode NFC, stripped, and with single spaces between its words."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def make_error_row(value: object, location: str, error: str) -> Row:
    """Return a row with `error`. Its input is None if `value` has no JSON representation."""
    try:
        serialized = json.dumps(convert_to_json(value), ensure_ascii=False)
    except ValueError:
        return Row(None, None, location, error)
    # UTF-8 cannot encode a lone surrogate, so it is replaced with its escape code.
    escaped = re.sub(r"[\ud800-\udfff]", lambda match: rf"\\u{ord(match[0]):x}", serialized)
    return Row(json.loads(escaped), None, location, error)


def parse_inputs(
    rows: Iterable[Row], parse: Callable[[object], _Parsed]
) -> list[_Parsed | ValueError]:
    """Return each row's parsed input, or else its error with its location."""
    parsed: dict[str, _Parsed] = {}  # many texts may share an input

    def parse_row(row: Row) -> _Parsed | ValueError:
        try:
            if not row.error and (key := repr(row.input)) not in parsed:
                parsed[key] = parse(row.input)
        except (ValueError, TypeError) as error:
            row = row._replace(error=str(error))
        return ValueError(f"{row.where}: {row.error}") if row.error else parsed[key]

    return list(map(parse_row, rows))


def make_rows(value: object, text: object, location: str, need_text: bool) -> list[Row]:
    """Validate an input and its text. A list of texts gives a row for each."""
    if is_empty(value):
        return [Row("", None, location, "the input is empty. Fill it in or remove the row.")]
    try:
        value = convert_to_json(value.strip() if isinstance(value, str) else value)
        check_characters("input", value)
        if not need_text:
            return [Row(value, None, location)]
        return [
            _make_text_row(value, each, location) for each in _list_texts(convert_to_json(text))
        ]
    except ValueError as error:
        return [make_error_row(value, location, str(error))]


def _list_texts(text: object) -> list[object]:
    if not isinstance(text, list | tuple) or not text:
        return [text]
    strings = (item for item in text if isinstance(item, str) and item.strip())
    token_count = sum(len(item) <= 2 or len(tokenize_text(item)) == 1 for item in strings)
    if len(text) > 1 and 2 * token_count > len(text):
        raise ValueError(f"the text is a list of tokens, {text!r:.60}. Join them into one string.")
    return list(text)


def _make_text_row(value: object, text: object, location: str) -> Row:
    try:
        if is_empty(text):
            raise ValueError("the text is empty. Fill it in or remove the row.")
        if not isinstance(text, str):
            raise ValueError(f"the text must be a string, got {text!r:.60}.")
        check_characters("text", text)
    except ValueError as error:
        return Row(value, None, location, str(error))
    return Row(value, text.strip(), location)
