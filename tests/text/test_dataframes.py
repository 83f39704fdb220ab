import datetime

import numpy as np
import pytest

from keras_topiccells.text.acts import parse_act
from keras_topiccells.text.files import read_inputs, read_rows

pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")

COLUMNS = {
    "rating": np.array([4.3, np.nan], np.float32),
    "opened": [datetime.datetime(2021, 3, 4), None],
    "tags": [["a", "b"], ["c"]],
    "text": ["One.", "Two."],
}


def import_pyarrow():
    if np.__version__.startswith("1."):
        pytest.skip("pyarrow requires NumPy 2")
    return pytest.importorskip("pyarrow")


def make_arrow_table(columns):
    return import_pyarrow().table(columns)


def make_arrow_array(values):
    return import_pyarrow().array(values)


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, make_arrow_table])
def test_data_frame_cells_become_json_values(make_frame):
    expected = [{"rating": 4.3, "opened": "2021-03-04", "tags": ["a", "b"]}, {"tags": ["c"]}]
    assert [row.input for row in read_rows(make_frame(COLUMNS), input_column="all")] == expected
    assert [row.input for row in read_inputs(make_frame(COLUMNS), "all")] == expected


def test_named_index_and_repeated_columns_are_slots():
    frame = pd.DataFrame([["A", 1, 2]], columns=["name", "size", "size"]).set_index("name")
    assert parse_act(read_inputs(frame)[0].input) == parse_act("name[A], size[1], size[2]")


def test_row_of_missing_values_is_blank():
    frame = pd.DataFrame({"topics": ["a", None, "b"], "text": ["A.", None, "B."]}).convert_dtypes()
    assert [row.is_blank for row in read_inputs(frame)] == [False, True, False]
    assert [row.text for row in read_rows(frame)] == ["A.", "B."]


@pytest.mark.parametrize("make_array", [np.array, pd.Series, pl.Series, make_arrow_array])
def test_arrays_of_inputs_and_texts_are_read(make_array):
    (row,) = read_rows(make_array(["dog"]), make_array(["A dog."]))
    assert (row.input, type(row.input), row.text) == ("dog", str, "A dog.")
