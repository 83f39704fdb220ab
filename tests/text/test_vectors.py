import pytest

from keras_topiccells.text.learning.vectors import read_vectors
from keras_topiccells.text.tokens import Vocabulary

VOCABULARY = Vocabulary.from_corpus([["dog", "paris", "cat"]])
GLOVE = "Dog 9 9\ndog 1 2\nDOG 8 8\nParis 3 4e-1\nyak 5 6\ncat . com 7 7\n"


@pytest.mark.parametrize("content", [GLOVE, "6 2\n" + GLOVE.replace("\n", " \r\n")])
def test_glove_and_word2vec_formats_are_read(tmp_path, content):
    (tmp_path / "v.txt").write_bytes(content.encode())
    vectors = read_vectors(tmp_path / "v.txt", VOCABULARY)
    assert {VOCABULARY.tokens[i]: list(vector) for i, vector in vectors.items()} == {
        "dog": [1, 2],
        "paris": pytest.approx([3, 0.4]),
    }


def test_truncated_and_whitespace_words_do_not_affect_other_entries(tmp_path):
    content = b"caf\xc3 5 5\ndog 1 2\n" + "\xa0dog 7 7\ndog\u3000 8 8\n\xa0 9 9\n".encode()
    (tmp_path / "v.txt").write_bytes(content)
    vectors = read_vectors(tmp_path / "v.txt", VOCABULARY)
    assert {index: list(vector) for index, vector in vectors.items()} == {VOCABULARY["dog"]: [1, 2]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"dog 1 2\ncat 1\n", "line 2: expected a word and 2 numbers"),
        (b"dog 1 nan\n", "line 1"),
        (b"yak 1 2\n", "none of the words"),
        (b"1 2\ndog \xff\x80", "binary vectors"),
    ],
)
def test_invalid_file_error_names_cause(tmp_path, content, cause):
    (tmp_path / "v.txt").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        read_vectors(tmp_path / "v.txt", VOCABULARY)
