"""Decoding the bytes of a text file, and naming the format of a binary one."""

import re

_BINARY_SIGNATURES = {
    rb"PK\x03\x04.*opendocument\.spreadsheet": "an OpenDocument spreadsheet (.ods)",
    rb"PK\x03\x04.*xl/workbook\.bin": "a binary Excel workbook (.xlsb)",
    rb"PK\x03\x04.*xl/workbook\.xml": "an Excel workbook (.xlsx)",
    rb"PK\x03\x04.*word/document\.xml": "a Word document (.docx)",
    rb"PK\x03\x04.*Index/Document\.iwa": "an Apple Numbers or Pages document",
    rb"PK\x03\x04": "a ZIP archive",
    rb"\xd0\xcf\x11\xe0": "a legacy (.xls, .doc) or password-protected Office file",
    rb"PAR1\x15": "a Parquet file",
    rb"ARROW1\0|\xff\xff\xff\xff": "an Arrow (Feather) file",
    rb"SQLite format 3\0": "an SQLite database",
    rb"\x1f\x8b": "a gzip archive",
    rb"BZh\d1AY": "a bzip2 archive",
    rb"\xfd7zXZ": "an xz archive",
    rb"\x28\xb5\x2f\xfd": "a Zstandard archive",
    rb"7z\xbc\xaf": "a 7z archive",
    rb".{257}ustar[\0 ]": "a tar archive",
    rb"%PDF-": "a PDF document",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"\x93NUMPY": "a NumPy array (.npy)",
    rb"\x89HDF": "an HDF5 file",
    rb"\x89PNG|\xff\xd8\xff": "an image",
}


def decode_text(data: bytes, name: str, encoding: str | None) -> str:
    """Decode `data`, without byte-order marks and with `\\n` for every line ending.

    Args:
        name: the file name for error messages.
        encoding: None for UTF-8.
    """
    for signature, description in _BINARY_SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            raise ValueError(f"{name} is {description}, not text. Export or extract it as CSV.")
    encoding = "UTF-8" if encoding is None else encoding
    problem = (
        f"not {encoding} text. Set `encoding` to that of the file, such as cp1252 or utf-16, or "
        'save it as UTF-8 ("CSV UTF-8" in Excel).'
    )
    try:
        content = data.decode(encoding)
    except (LookupError, TypeError):
        raise ValueError(
            f"`encoding` must name a text encoding, such as cp1252 or utf-16, got {encoding!r}."
        ) from None
    except UnicodeDecodeError as error:
        line_number = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        raise ValueError(f"{name}, line {line_number}: {problem}") from None
    if 4 * content.count("\0") > len(content):  # UTF-16 without a byte-order mark is valid UTF-8
        raise ValueError(f"{name}: {problem}")
    content = content.replace("\r\n", "\n").replace("\r", "\n")
    # Concatenated files have a byte-order mark each.
    return content.removeprefix("\ufeff").replace("\n\ufeff", "\n")
