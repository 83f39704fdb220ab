"""Pretrained word vectors in the text format of word2vec, GloVe and fastText."""

import os

import numpy as np

from keras_topiccells.text.tokens import Vocabulary


def read_vectors(path: str | os.PathLike, vocabulary: Vocabulary) -> dict[int, np.ndarray]:
    """Return the vector of each token id in the file. A lower-case entry takes precedence.

    The file is read line by line and only the vocabulary's lines are parsed, so it may be
    larger than memory.
    """
    vectors: dict[int, np.ndarray] = {}
    dimension = 0
    # word2vec truncates long words, also inside a UTF-8 sequence. Such a word matches no token.
    with open(os.path.expanduser(path), encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(file, 1):
            # Other whitespace, such as a no-break space, is part of the word.
            word, _, numbers = line.replace("\t", " ").strip(" \n").partition(" ")
            if not word or (number == 1 and word.isdigit() and numbers.isdigit()):
                continue  # word2vec starts with its word count and dimension
            if not dimension:
                dimension = len(numbers.split())
                _parse_vector(numbers.split(), dimension, f"{path}, line {number}")
            token = word.lower()
            if token in vocabulary and (word == token or vocabulary[token] not in vectors):
                fields = list(filter(None, numbers.split(" ")))
                if line[0] in " \t" and len(fields) == dimension - 1:
                    continue  # the entry of a space character; `word` is its first number
                vector = _parse_vector(fields, dimension, f"{path}, line {number}")
                if len(fields) == dimension:  # GloVe has a few entries of several words
                    vectors[vocabulary[token]] = vector
    if not vectors:
        raise ValueError(f"{path} has a vector for none of the words in the training text.")
    return vectors


def _parse_vector(fields: list[str], dimension: int, location: str) -> np.ndarray:
    try:
        vector = np.array(fields[-dimension:], dtype=np.float32)
    except ValueError:
        vector = np.array([])
    if not dimension or len(vector) != dimension or not np.isfinite(vector).all():
        raise ValueError(
            f"{location}: expected a word and {dimension or 'its'} numbers, in UTF-8. Correct the "
            "line, extract an archive, or save binary vectors in the text format."
        )
    return vector
