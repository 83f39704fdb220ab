import pytest

from keras_topiccells.text.acts import parse_act
from keras_topiccells.text.files import read_inputs, read_rows
from keras_topiccells.text.topics import parse_topics


@pytest.mark.parametrize(
    ("name", "content", "input_column"),
    [
        ("a.csv", "name,price,name,price,text\nA,5,B,7,A or B.", "all"),
        ("a.csv", "name,price,name,price,text\nA,5,B,7,A or B.", ["name", "price"]),
        ("a.json", '[{"name":"A","price":5,"name":"B","price":7,"text":"A or B."}]', "all"),
        ("a.jsonl", '{"input":{"name":"A","price":5,"name":"B","price":7},"text":"A."}', None),
        ("a.tsv", 'input\ttext\n{"name":"A","price":5,"name":"B","price":7}\tA or B.', None),
    ],
)
def test_repeated_names_are_repeated_slots(write_file, name, content, input_column):
    (row,) = read_rows(write_file(name, content), input_column=input_column)
    assert parse_act(row.input) == parse_act("name[A], price[5], name[B], price[7]")


@pytest.mark.parametrize("key", ["input", "text"])
def test_repeated_input_or_text_key_is_an_error(write_file, key):
    (row,) = read_rows(write_file("a.jsonl", f'{{"input": "a", "text": "b", "{key}": "c"}}'))
    assert f"{key!r} occurs more than once" in row.error


@pytest.mark.parametrize(
    "header", ["topic,topic2,topic3", "Topic 1,Topic 2,Topic 3", "keyword,keyword,keyword"]
)
def test_numbered_columns_hold_one_topic_each(write_file, header):
    path = write_file("a.csv", f"{header},text\ndog,New York,park,A dog.\ncat,,sofa,A cat.\n")
    for rows in (read_rows(path), read_inputs(path)):
        assert [row.input for row in rows] == [["dog", "New York", "park"], ["cat", "sofa"]]


@pytest.mark.parametrize(
    ("name", "cell", "expected"),
    [
        ("topic", "New York", ("New York",)),
        ("keyword", "dog; ice cream", ("dog", "ice cream")),
        ("topics", "dog ball", ("dog", "ball")),
        ("主题", "春风 江南", ("春风", "江南")),
    ],
)
def test_singular_topic_column_is_not_split_at_spaces(write_file, name, cell, expected):
    (row,) = read_rows(write_file("a.csv", f"{name},text\n{cell},A text.\n"))
    assert parse_topics(row.input) == expected


def test_ref_column_of_codes_is_not_selected_as_text(write_file):
    path = write_file("a.csv", "name,ref,description\nAmp,AB-100,The Amp comes in red.\n")
    with pytest.raises(ValueError, match="'ref', 'description'.*`text_column`"):
        read_rows(path, input_column="all")
    path = write_file("a.csv", "name,description,ref\nAmp,red,The Amp comes in red.\n")
    assert read_rows(path, input_column="all")[0].input == {"name": "Amp", "description": "red"}


def test_output_column_beside_text_is_a_slot(write_file):
    path = write_file("a.csv", "name,output,text\nAmp,50 W,The Amp gives 50 W.\n")
    (row,) = read_rows(path, input_column="all")
    assert (row.input, row.text) == ({"name": "Amp", "output": "50 W"}, "The Amp gives 50 W.")
