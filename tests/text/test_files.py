import bz2
import csv
import gzip
import io
import itertools
import json
import lzma
import pickle

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from keras_topiccells.text.acts import parse_act
from keras_topiccells.text.files import read_inputs, read_rows
from keras_topiccells.text.topics import parse_topics

PAIRS = [
    ("dog, park", "A dog runs in the park."),
    ("café", 'She says "bonjour"; then she pays, in cash.'),
    ("春风 江南", "春风又绿江南岸。"),
]
OBJECTS = [{"input": value, "text": text} for value, text in PAIRS]


def format_table(rows, separator=","):
    content = io.StringIO()
    csv.writer(content, delimiter=separator, lineterminator="\n").writerows(rows)
    return content.getvalue()


def format_json_lines(items):
    return "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in items)


def extract_pairs(rows):
    assert [row.error for row in rows if row.error] == []
    return [(row.input, row.text) for row in rows]


CSV = format_table([("input", "text"), *PAIRS])
FORMATS = {
    "plain.csv": CSV,
    "excel.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old_mac.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": "sep=;\n" + format_table([("Topics", "Sentence"), *PAIRS], ";"),
    "title.csv": "My corpus\n\n" + CSV.replace("\n", "\n,\n"),
    "more_columns.csv": format_table(
        [("id", " REF ", "MR", ""), *((1, b, a, "") for a, b in PAIRS)]
    ),
    "joined.csv": format_table([("input", "text"), PAIRS[0], ("input", "text"), *PAIRS[1:]]),
    "joined_excel.csv": format_table([("input", "text"), PAIRS[0]])
    + "\ufeffInput,Text\n"
    + format_table(PAIRS[1:]),
    "spaces_at_line_ends.csv": CSV.replace("\n", " \n"),
    "header_row.json": json.dumps([["Text", "Input"], *(pair[::-1] for pair in PAIRS)]),
    "pandas.json": json.dumps({"columns": ["text", "topics"], "data": [p[::-1] for p in PAIRS]}),
    "columns.json": json.dumps(dict(zip(["topics", "text"], zip(*PAIRS)))),
    "pandas_columns.json": json.dumps(
        {name: dict(enumerate(column)) for name, column in zip(["topics", "text"], zip(*PAIRS))}
    ),
    "pandas_index.json": json.dumps(dict(enumerate(OBJECTS))),
    "fenced.csv": f"```csv\n{CSV}```\n",
    "fenced.jsonl": "```\n// a comment\n" + format_json_lines(OBJECTS).replace("\n", ",\n") + "```",
    "no_header.csv": format_table(PAIRS),
    "quoted.tsv": format_table([("input", "text"), *PAIRS], "\t"),
    "unquoted.txt": "".join(f"{value}\t{text}\n" for value, text in PAIRS),
    "objects.json": json.dumps(OBJECTS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": OBJECTS}),
    "rnnlg.json": "# a license\n" * 5 + json.dumps([[*pair, "unused"] for pair in PAIRS]),
    "lines.jsonl": format_json_lines(OBJECTS) + "\n",
    "lines.json": format_json_lines(OBJECTS),
    "lines.txt": format_json_lines(PAIRS),
    "marked.txt": "".join(f"{text} </d> {value}\n" for value, text in PAIRS),
}


@pytest.mark.parametrize("name", FORMATS)
def test_all_formats_yield_same_pairs(write_file, name):
    assert extract_pairs(read_rows(write_file(name, FORMATS[name]))) == PAIRS


@pytest.mark.parametrize("name", FORMATS)
def test_all_formats_yield_same_inputs(write_file, name):
    rows = read_inputs(write_file(name, FORMATS[name]))
    assert [row.input for row in rows if not row.is_blank] == [a for a, _ in PAIRS]


def test_in_memory_examples_and_aligned_files_are_read(write_file):
    inputs, texts = zip(*PAIRS)
    paths = (
        write_file("a.txt", "\n".join(inputs)),
        write_file("b.txt", "\r\n".join(texts) + "\r\n\r\n"),
    )
    for source in ([PAIRS], [iter(PAIRS)], [OBJECTS], [inputs, texts], paths):
        assert extract_pairs(read_rows(*source)) == PAIRS


def test_aligned_files_of_unequal_length_raise(write_file):
    with pytest.raises(ValueError, match="2 inputs in .*a.txt but 1 texts in .*b.txt"):
        read_rows(write_file("a.txt", "a\nb"), write_file("b.txt", "A text."))


def test_columns_are_selected_by_name(write_file):
    path = write_file(
        "a.csv", "name,food,blurb\nAromi,Thai,Aromi is Thai.\nZizzi,,Zizzi is good.\n"
    )
    with pytest.raises(ValueError, match="`input_column`"):
        read_rows(path)
    rows = read_rows(path, input_column=["name", "Food"], text_column="blurb")
    assert [row.input for row in rows] == [{"name": "Aromi", "food": "Thai"}, {"name": "Zizzi"}]


def test_ambiguous_text_column_raises(write_file):
    with pytest.raises(ValueError, match="line 1: found more than one text column"):
        read_rows(write_file("a.csv", "input,text,ref\na,b,c\n"))


@pytest.mark.parametrize(
    ("name", "content", "role"),
    [
        ("a.csv", "id,topics\n1,dog\n", "text"),
        ("a.tsv", "author\ttext\nAnn\tA dog barks.\n", "input"),
        ("a.jsonl", '{"topics": "dog", "label": "happy"}', "text"),
    ],
)
def test_missing_column_raises(write_file, name, content, role):
    with pytest.raises(ValueError, match=f"line 1: found no {role} column .*`{role}_column`"):
        read_rows(write_file(name, content))


def test_list_of_references_yields_one_row_each():
    rows = read_rows([{"concepts": ["a", "b"], "references": ["One.", "Two."]}])
    assert extract_pairs(rows) == [(["a", "b"], "One."), (["a", "b"], "Two.")]


@pytest.mark.parametrize(
    ("name", "content", "line", "cause"),
    [
        ("a.csv", "input,text\na,Good.\nb,\nc,Good.", 3, "text is empty"),
        ("a.csv", "input,text\na,Good.\nb,One, two\nc,Good.", 3, "3 fields where 2"),
        ("a.csv", 'input,text\na,Good.\nb,"Open\nc,Good.', 3, "not closed"),
        ("a.csv", 'input,text\na,"Two\nlines."\n,No input.\nc,Good.', 4, "input is empty"),
        ("a.csv", "input,text,notes\na,Good.\nb,If so, it hides.\nc,Good.", 3, "into 'notes'"),
        ("a.tsv", "input\ttext\na\tGood.\nb\tNul\0\nc\tGood.", 3, "control character"),
        ("a.jsonl", '["a", "Good."]\n\n["b", \n["c", "Good."]', 3, "not valid JSON"),
        ("a.json", '[\n["a", "Good."],\n["b", 5],\n["c", "Good."]]', 3, "must be a string"),
        ("a.txt", "Good. </d> a\nno marker\nGood. </d> c", 2, "no </d>"),
    ],
)
def test_invalid_row_has_line_number_and_does_not_affect_others(
    write_file, name, content, line, cause
):
    first, invalid, last = read_rows(write_file(name, content))
    assert (first.input, first.error, last.input, last.error) == ("a", None, "c", None)
    assert invalid.where.endswith(f"{name}, line {line}")
    assert cause in invalid.error


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "holds no examples"),
        ("a.csv", "input,text\n", "holds no examples"),
        ("a.csv", "input,text\na,café".encode("cp1252"), "line 2: not UTF-8"),
        ("a.json", '[\n{"input": "a",\n"text": "b"}\n{}]', "line 4: not valid JSON"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.csv", "dog;ball,The dog has a ball.", "found no header"),
        ("a.txt", "only\ninputs\n", "found no texts"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_file_error_names_cause(write_file, name, content, cause):
    with pytest.raises(ValueError, match=cause):
        read_rows(write_file(name, content))


def test_header_error_for_inputs_names_only_input_column(write_file):
    with pytest.raises(ValueError, match="set `input_column` to all") as raised:
        read_inputs(write_file("a.csv", "name,food\nAromi,Thai\n"))
    assert "text" not in str(raised.value).partition("a.csv")[2]


def test_line_delimited_inputs_are_not_parsed_as_table(write_file):
    lines = ["text, phone", "words, text, book", "dog, park, ball", "inform(name=Aromi;food=thai)"]
    assert [row.input for row in read_inputs(write_file("a.txt", "\n".join(lines)))] == lines


def test_list_of_two_topics_is_not_parsed_as_pair(write_file):
    inputs = [["dog", "park"], ["cat", "sofa"]]
    assert [row.input for row in read_inputs(write_file("a.json", json.dumps(inputs)))] == inputs


def test_multiline_field_that_resembles_rows_is_read_with_a_warning(write_file):
    with pytest.warns(UserWarning, match="line 2: a quoted field spans 3 lines"):
        rows = read_rows(write_file("a.csv", 'input,text\na,"It barks.\nb,It sits.\nc,It is 40"\n'))
    assert extract_pairs(rows) == [("a", "It barks.\nb,It sits.\nc,It is 40")]
    poem = "Roses,\nviolets, and you."
    assert extract_pairs(
        read_rows(write_file("a.csv", format_table([("input", "text"), ("a", poem)])))
    ) == [("a", poem)]


def test_headerless_table_is_not_split_inside_act(write_file):
    pair = ("inform(name=A;food=b)", "A serves b food.")
    assert extract_pairs(read_rows(write_file("a.csv", ",".join(pair)))) == [pair]


def test_leading_id_is_not_read_as_input():
    (row,) = read_rows([[1, "dog ball", "The dog has a ball."]])
    assert "(input, text) pair" in row.error


def test_act_type_column_and_slot_columns_form_record(write_file):
    path = write_file(
        "a.csv", "id,act,name,food,text\n1,inform,A,Thai,A is Thai.\n2,goodbye,,,Bye.\n"
    )
    records = [{"act": "inform", "name": "A", "food": "Thai"}, {"act": "goodbye"}]
    assert [row.input for row in read_rows(path)] == records
    assert [row.input for row in read_inputs(path)] == records


@pytest.mark.parametrize("slot", ["act", "tags", "description"])
def test_slot_name_may_equal_default_column_name(write_file, slot):
    record = {"name": "Aromi", slot: "cosy"}
    assert read_inputs(write_file("a.jsonl", format_json_lines([record])))[0].input == record


def test_json_decimal_keeps_trailing_zeros(write_file):
    assert read_inputs(write_file("a.jsonl", '{"price": 10.50}'))[0].input == {"price": "10.50"}


@pytest.mark.parametrize("content", ['id,topics\n1,"a, b"', '{"topics": "a, b"}', "\na, b\r\n"])
def test_binary_stream_is_read_like_file(content):
    assert [row.input for row in read_inputs(io.BytesIO(content.encode()))] == ["a, b"]


def test_file_name_as_string_input_raises():
    with pytest.raises(ValueError, match="'shop.csv' looks like a file.*Path"):
        read_inputs("shop.csv")


CELL = st.text("12 ,;|\n\"'é春", min_size=1, max_size=12).map(str.strip).filter(bool)


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=5), st.sampled_from(",;\t"))
@example(rows=[("1", '" \n1')], separator=",")
def test_csv_writer_output_round_trips(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "table.csv"
    path.write_text(format_table([("input", "text"), *rows], separator), encoding="utf-8")
    assert extract_pairs(read_rows(path)) == rows


@pytest.mark.parametrize(
    ("names", "count"),
    [
        (["rnnlg/restaurant/test.json"], 1039),
        (["e2e/devset.csv"], 4672),
        (["songci/valid.jsonl"], 500),
        (["commongen/dev.src.txt", "commongen/dev.tgt.txt"], 4018),
    ],
)
def test_public_datasets_have_expected_row_count(shared_data, names, count):
    assert len(extract_pairs(read_rows(*(shared_data / name for name in names)))) == count


@pytest.mark.parametrize("title", ["", "Plants;;;\n", "Plants, by height\n"])
def test_input_column_all_excludes_text_and_id(write_file, title):
    content = "ID;Plant;Pet safe;Text\n1;Jade;no;The jade is toxic.\n2;Fern;;A fern.\n"
    path = write_file("plants.csv", title + content)
    with pytest.raises(ValueError, match="set `input_column` to all"):
        read_rows(path)
    records = [{"Plant": "Jade", "Pet safe": "no"}, {"Plant": "Fern"}]
    assert [row.input for row in read_rows(path, input_column="all")] == records
    path = write_file("new.csv", f"{title}Plant;Pet safe\nJade;no\nFern;\n")
    assert [row.input for row in read_inputs(path, "All")] == records
    one_slot = [{"Plant": "Jade", "Text": "A jade."}]
    assert read_rows(one_slot, input_column="all")[0].input == {"plant": "Jade"}


@pytest.mark.parametrize("title", ["", "Plants\n", "Plants,,\n", "Plants, by height\n"])
@pytest.mark.parametrize("separator", ",;\t")
def test_input_column_all_preserves_rows_and_slots(write_file, title, separator):
    names = ["Body", "Reference", "Water in ml a week?"]
    rows = [["van", "text", "1"], ["car", "sun; shade", "2"], ["bus", "a, b", "3"]]
    path = write_file("new.csv", title + format_table([names, *rows], separator))
    assert [row.input for row in read_inputs(path, "all")] == [dict(zip(names, r)) for r in rows]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252", "gb18030"])
def test_encoding_is_required_and_applied(write_file, encoding):
    path = write_file("a.txt", "topics\ttext\r\ncafé\tA café.\r\n".encode(encoding))
    with pytest.raises(ValueError, match="not UTF-8 text. Set `encoding`"):
        read_rows(path)
    assert extract_pairs(read_rows(path, encoding=encoding)) == [("café", "A café.")]
    for source in (path, io.BytesIO(path.read_bytes())):
        assert [row.input for row in read_inputs(source, encoding=encoding)] == ["café"]
    path = write_file("b.txt", "café".encode(encoding))
    assert extract_pairs(read_rows(path, path, encoding=encoding)) == [("café", "café")]


@pytest.mark.parametrize("encoding", ["ansi-1", "base64", 8])
def test_invalid_encoding_error_names_parameter(write_file, encoding):
    with pytest.raises(ValueError, match="`encoding` must name"):
        read_rows(write_file("a.csv", CSV), encoding=encoding)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (gzip.compress(b"a"), "gzip"),
        (bz2.compress(b"a"), "bzip2"),
        (lzma.compress(b"a"), "xz"),
        (pickle.dumps([]), "pickle"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", r"\.xls"),
        (b"PK\x03\x04 mimetypeapplication/vnd.oasis.opendocument.spreadsheet", r"\.ods"),
        (b"PAR1\x15\x04", "Parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_binary_format_error_names_format(write_file, content, name):
    with pytest.raises(ValueError, match=f"is .*{name}.*not text"):
        read_rows(write_file("a.csv", content))


def is_valid_row(row, parse):
    try:
        return not row.error and bool(parse(row.input))
    except ValueError:
        return False


DEEP_LIST = []
for _ in range(5000):
    DEEP_LIST = [DEEP_LIST]


@pytest.mark.parametrize("parse", [parse_act, parse_topics])
@pytest.mark.parametrize(
    "value",
    [
        "[" + "-" * 7000 + "1]",
        "[" * 5000 + "]" * 5000,
        "[" + "1+" * 7000 + "1]",
        "[" + "9" * 5000 + "]",
        "[1" + "0" * 400 + "+1j]",
        '[["name", "\\u001b"]]',
        '["\\u001b"]',
        DEEP_LIST,
        [10**5000],
        {"name": b"A"},
        {"name": "\x1b[31m"},
        {"\ud83d": "A"},
        object(),
    ],
    ids=itertools.count(),
)
def test_invalid_input_raises_value_error_and_does_not_end_batch(parse, value):
    with pytest.raises(ValueError):
        parse(value)
    rows = read_inputs(["a=b", value, "a=b"])
    assert [is_valid_row(row, parse) for row in rows] == [True, False, True]
    json.dumps([row.input for row in rows], allow_nan=False, ensure_ascii=False).encode()


def test_invalid_json_lines_do_not_end_batch(write_file):
    lines = ['{"a": "b", "c": NaN}', '{"a": "\\u001b"}', '{"a": "\\ud83d"}', "[" * 200_000]
    lines += ['{"a": ' + "9" * 5000 + "}", "{", "{", "{", "{", '{"a": Infinity}']
    rows = read_inputs(write_file("a.jsonl", "\n".join(lines)))
    assert [bool(row.error) for row in rows] == [False, *[True] * 8, False]
    assert rows[0].input == {"a": "b", "c": None}
    json.dumps([row.input for row in rows], allow_nan=False, ensure_ascii=False).encode()


def test_list_of_tokens_is_not_read_as_several_texts():
    (row,) = read_rows([("dog", ["A", "dog", "runs", "."])])
    assert "list of tokens" in row.error
    texts = ["春风又绿江南岸", "明月何时照我还"]
    assert [row.text for row in read_rows([("春风", texts)])] == texts


def test_json_columns_of_unequal_length_raise(write_file):
    content = json.dumps({"topics": ["a", "b", "c"], "text": ["One.", "Two."]})
    with pytest.raises(ValueError, match="differ in length"):
        read_rows(write_file("a.json", content))
    assert [row.input for row in read_rows(write_file("a.jsonl", content))] == [["a", "b", "c"]] * 2


@pytest.mark.parametrize("value", [["dog", "ball"], {"name": "Aromi", "food": "Thai"}])
def test_json_object_with_one_input_is_not_read_as_a_column(write_file, value):
    (row,) = read_inputs(write_file("a.json", json.dumps({"input": value})))
    assert row.input == value


def test_numpy_values_are_accepted():
    assert read_rows(np.array([["dog", "A dog."]]))[0][:2] == ("dog", "A dog.")
    assert parse_topics([np.str_("dog"), np.int64(3)]) == ("dog", "3")
    record = {"a": np.float32(4.3), "b": np.datetime64("2021-03-04", "ns"), "c": np.True_}
    assert parse_act(record) == parse_act("a[4.3], b[2021-03-04], c[yes]")


def test_lone_surrogate_in_error_row_is_escaped():
    (row,) = read_inputs([{"a\ud83d": ["\\\ud83d"]}])
    assert row.error and row.input == {r"a\ud83d": [r"\\ud83d"]}
