"""The cells of an .xlsx workbook, as strings."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from decimal import ROUND_HALF_UP, Decimal, localcontext
from typing import Any

from openpyxl import load_workbook

from keras_topiccells.text.readers.delimited import Record
from keras_topiccells.text.rows import convert_to_json

MAX_UNCOMPRESSED_BYTES = 200_000_000
MAX_CELLS = 5_000_000
_FORMAT_LITERAL = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].')
_FORMAT_DIGITS = re.compile(r"(0+)(?:\.(0+))?(?![\d#?.,Ee/])")


def read_workbook(data: bytes, name: str) -> dict[str, list[Record]]:
    """Return the records of each visible worksheet by title, or raise ValueError."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            byte_count = sum(m.file_size for m in archive.infolist() if "/media/" not in m.filename)
        if byte_count > MAX_UNCOMPRESSED_BYTES:
            raise ValueError(
                f"it has {byte_count:,} bytes uncompressed, over the limit of "
                f"{MAX_UNCOMPRESSED_BYTES:,}"
            )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about unsupported styles
            return _read_sheets(data)
    except Exception as error:  # a corrupt file raises ZIP, XML, key, index and type errors
        raise ValueError(
            f"{name}: cannot read the workbook: {error}. Save it again in Excel, or as CSV."
        ) from None


def _read_sheets(data: bytes) -> dict[str, list[Record]]:
    sheets: dict[str, list[list[str]]] = {}
    formulas = set()
    for title, number, cells in _iterate_rows(data, cached_values=False):
        sheets.setdefault(title, []).append(list(map(_format_cell, cells)))
        formulas |= {(title, number, i) for i, cell in enumerate(cells) if cell.data_type == "f"}
    # openpyxl returns either formulas or their results, so results require a second pass.
    for title, number, cells in _iterate_rows(data, cached_values=True) if formulas else ():
        for index, cell in enumerate(cells):
            if (title, number, index) in formulas:
                if cell.value is None and cell.data_type == "n":
                    raise ValueError(f"the formula in {title}!{cell.coordinate} has no result")
                sheets[title][number - 1][index] = _format_cell(cell)
    return {title: _make_records(rows) for title, rows in sheets.items()}


def _make_records(rows: list[list[str]]) -> list[Record]:
    """Pad the non-empty rows to one width, as a CSV export does."""
    filled_rows = list(filter(any, rows))
    width = max(map(len, filled_rows), default=0)
    _check_cell_count(width * len(filled_rows))
    for cells in filled_rows:
        cells += [""] * (width - len(cells))
    return [
        Record(number, cells, ",".join(cells), delimiter="") for number, cells in enumerate(rows, 1)
    ]


def _iterate_rows(data: bytes, cached_values: bool) -> Iterator[tuple[str, int, tuple[Any, ...]]]:
    """Yield the sheet title, the row number and the cells of each row."""
    cell_count = 0
    workbook = load_workbook(
        io.BytesIO(data), read_only=True, data_only=cached_values, keep_links=False
    )
    with closing(workbook):
        for sheet in workbook.worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()  # some writers store incorrect dimensions
                for number, cells in enumerate(sheet.iter_rows(), 1):
                    cell_count += len(cells) or 1
                    _check_cell_count(cell_count)
                    yield sheet.title, number, cells


def _check_cell_count(cell_count: int) -> None:
    if cell_count > MAX_CELLS:
        raise ValueError(f"its sheets span over the limit of {MAX_CELLS:,} cells")


def _format_cell(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type in ("e", "f"):  # an error value or a formula
        return ""
    if isinstance(value, str):
        return value.replace("_x000D_", "").replace("\r\n", "\n").strip()  # Excel's escaped CR
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _format_number(value, cell.number_format)
    return convert_to_json(value)


def _format_number(value: float, number_format: str) -> str:
    """Apply the percent sign, the fixed decimals and the leading zeros of `number_format`.

    >>> [_format_number(*case) for case in [(0.15, "0%"), (12.5, "#,##0.00"), (501, "00000")]]
    ['15%', '12.50', '00501']
    """
    number = Decimal(f"{value:.15g}" if isinstance(value, float) else value)  # Excel's precision
    pattern = _FORMAT_LITERAL.sub("", number_format).partition(";")[0]
    suffix = "%" if "%" in pattern else ""
    number = number.scaleb(2) if suffix else number
    if "E" in pattern.upper() or "?" in pattern or not (digits := _FORMAT_DIGITS.search(pattern)):
        return f"{number:f}{suffix}"
    width = len(digits[0]) + (number < 0)
    with localcontext(rounding=ROUND_HALF_UP):
        return f"{number:0{width}.{len(digits[2] or '')}f}{suffix}"
