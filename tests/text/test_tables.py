import csv

import pytest

from keras_topiccells.text.files import read_inputs, read_rows
from keras_topiccells.text.readers.delimited import split_records


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "text", ["春风又绿江南岸,\n明月何时照我还,谁知。", "word " * 27_000 + "end"], ids=len
)
def test_quoted_field_is_read_whole_and_field_size_limit_is_restored(write_file, text):
    limit = csv.field_size_limit()
    (row,) = read_rows(write_file("a.csv", f'主题,文本\n春风,"{text}"\n'))
    assert (row.input, row.text, csv.field_size_limit()) == ("春风", text, limit)


@pytest.mark.parametrize("delimiter", ",\t")
def test_unbalanced_quotes_take_a_linear_number_of_line_reads(delimiter):
    class CountingList(list):
        read_count = 0

        def __getitem__(self, index):
            self.read_count += 1
            return super().__getitem__(index)

    # Each line opens a quoted field, whether or not it starts inside one.
    lines = CountingList([f'5"{delimiter}"a'] * 1000)
    assert [record.number for record in split_records(lines, delimiter)] == [*range(1, 1001)]
    assert lines.read_count < 10 * len(lines)


def test_missing_value_markers_are_empty_cells(write_file):
    content = '"","name","food","text"\n"1","A",NA,"A."\n"2","B",#N/A,"B."\n"3",C,NULL,"C."\n'
    rows = read_rows(write_file("a.csv", content), input_column="all")
    assert [row.input for row in rows] == [{"name": name} for name in "ABC"]


@pytest.mark.parametrize(
    "body", ['"NA",NA,Try it.', "NA,NULL,It is in NA.", "NA,NA,Try it.\nDE,Thai,Try it."]
)
def test_na_is_a_value_if_quoted_or_in_the_text_or_among_codes(write_file, body):
    rows = read_rows(write_file("a.csv", f"country,food,text\n{body}"), input_column="all")
    assert rows[0].input == {"country": "NA"}


@pytest.mark.parametrize("index_name", ["", "Unnamed: 0"])
def test_index_column_is_ignored(write_file, index_name):
    path = write_file("a.csv", f"{index_name},name,food\n0,A,pizza\n1,B,Thai\n2,C,sushi\n")
    assert [list(row.input.values()) for row in read_inputs(path, "all")] == [
        ["A", "pizza"],
        ["B", "Thai"],
        ["C", "sushi"],
    ]


def test_interior_row_of_empty_cells_is_blank_only_for_inputs(write_file):
    path = write_file("a.csv", "name,text\nA,Try A.\n,\n\nB,Try B.\n,\n")
    rows = read_inputs(path, "all")
    assert [(row.is_blank, row.error) for row in rows] == [(x, None) for x in (False, True, False)]
    assert [row.text for row in read_rows(path, input_column="all")] == ["Try A.", "Try B."]
