import datetime

import openpyxl
import pytest

from keras_topiccells.text.files import read_inputs, read_rows
from keras_topiccells.text.readers import workbooks

ROWS = [["input", "text"], ["dog", "A dog."]]


def make_workbook(**sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return workbook


@pytest.fixture
def save_workbook(tmp_path):
    def save_file(workbook):
        workbook.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return save_file


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (1200, "General", "1200"),
        (0.1 + 0.2, "General", "0.3"),
        (12.5, '"$"#,##0.00', "12.50"),
        (-2.5, "0", "-3"),
        (0.075, "0.0%", "7.5%"),
        (501, "00000", "00501"),
        (1.25, "0.##", "1.25"),
        (True, "General", "TRUE"),
        (datetime.date(2021, 3, 4), "d mmm yy", "2021-03-04"),
        (datetime.time(9, 30), "hh:mm", "09:30:00"),
        ("#N/A", "General", None),
    ],
)
def test_cell_is_converted_to_string(save_workbook, value, number_format, expected):
    workbook = make_workbook(data=[["Title"], [], ["name", "x", "text"], ["A", value, "Try A."]])
    workbook["data"]["B4"].number_format = number_format
    (row,) = read_rows(save_workbook(workbook), input_column="all")
    assert (row.input.get("x"), row.text) == (expected, "Try A.")
    assert row.where.endswith("sheet 'data', row 4")


def test_only_visible_sheet_with_examples_is_read(save_workbook):
    workbook = make_workbook(notes=[["Written in May"]], train=ROWS, test=ROWS)
    with pytest.raises(ValueError, match="'train', 'test' all hold examples"):
        read_rows(save_workbook(workbook))
    workbook["train"].sheet_state = "hidden"
    (row,) = read_rows(save_workbook(workbook))
    assert "'test'" in row.where


def test_inputs_align_with_the_rows_of_the_sheet(save_workbook):
    path = save_workbook(make_workbook(data=[["name", "food"], ["A"], [], ["B"]]))
    assert [row.input for row in read_inputs(path, "all")] == [{"name": "A"}, "", {"name": "B"}]


def test_formula_without_result_raises(save_workbook):
    with pytest.raises(ValueError, match="formula in data!A3 has no result"):
        read_rows(save_workbook(make_workbook(data=[*ROWS, ["=A2", "A dog."]])))


@pytest.mark.parametrize("limit", ["MAX_CELLS", "MAX_UNCOMPRESSED_BYTES"])
def test_workbook_over_a_size_limit_raises(save_workbook, monkeypatch, limit):
    monkeypatch.setattr(workbooks, limit, 3)
    with pytest.raises(ValueError, match="over the limit of 3"):
        read_rows(save_workbook(make_workbook(data=ROWS)))


def test_truncated_workbook_raises(save_workbook):
    path = save_workbook(make_workbook(data=ROWS))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match="cannot read the workbook"):
        read_rows(path)
