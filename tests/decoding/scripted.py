"""A model whose logits are stored in its state, and NumPy references for it, without TensorFlow.

One decoder serves every such model, so TensorFlow traces each mode once for all tests.
"""

import itertools

import numpy as np

VOCABULARY_SIZE, STEPS = 6, 10
START, END = 1, 2
A, B, C, D = 0, 3, 4, 5
SHAPE = (
    STEPS,
    VOCABULARY_SIZE,
    VOCABULARY_SIZE,
    VOCABULARY_SIZE,
)  # time, the token before last, the last token, the next


def run_scripted_step(token_ids, state):
    time, previous, table = state
    index = np.arange(len(table)), time[:, 0].astype(int), previous[:, 0].astype(int), token_ids
    return table.reshape(-1, *SHAPE)[index], [time + 1, token_ids[:, None], table]


def create_state(*tables):
    flat = np.array([np.broadcast_to(table, SHAPE).ravel() for table in tables], np.float32)
    zeros = np.zeros([len(tables), 1], np.float32)
    return [zeros, zeros, flat.reshape(len(tables), np.prod(SHAPE))]


def create_random_table(seed, vocabulary_size=VOCABULARY_SIZE):
    table = 2 * np.random.default_rng(seed).normal(size=SHAPE)
    table[..., vocabulary_size:] = -np.inf
    return table


def create_logits(probabilities):
    """Return logits from `{token: probability}`."""
    with np.errstate(divide="ignore"):
        return np.log([probabilities.get(token, 0.0) for token in range(VOCABULARY_SIZE)])


def compute_token_scores(table, sequence):
    table, path = np.broadcast_to(table, SHAPE), [0, START, *sequence]
    rows = [table[time, path[time], path[time + 1]] for time in range(len(sequence))]
    return [row[token] - np.log(np.exp(row).sum()) for row, token in zip(rows, sequence)]


def count_occurrences(item, sequence):
    """Count from the left, with each occurrence ending as early as possible."""
    count, begin = 0, 0
    for end in range(1, len(sequence) + 1):
        if any(tuple(sequence[start:end]) in item.alternatives for start in range(begin, end)):
            count, begin = count + 1, end
    return count


def satisfies_items(items, sequence):
    return all(
        i.least <= count_occurrences(i, sequence) <= (len(sequence) if i.most is None else i.most)
        for i in items
    )


def has_repeated_ngram(sequence, n):
    grams = [tuple(sequence[i : i + n]) for i in range(len(sequence) - n + 1)]
    return len(set(grams)) < len(grams)


def enumerate_sequences(max_length, vocabulary_size=VOCABULARY_SIZE):
    """Yield every finished sequence, then every sequence that is truncated."""
    others = [token for token in range(vocabulary_size) if token != END]
    for size in range(max_length):
        yield from ([*sequence, END] for sequence in itertools.product(others, repeat=size))
    yield from map(list, itertools.product(others, repeat=max_length))


def rank_exhaustively(table, sequences, length_penalty=0.0, repetition_penalty=1.0):
    """Return the possible `sequences` as `(sequence, score)`, best first."""
    ranked = []
    for sequence in sequences:
        scores = compute_token_scores(table, sequence)
        weights = [repetition_penalty if x in sequence[:i] else 1 for i, x in enumerate(sequence)]
        rank = np.dot(scores, weights) / len(sequence) ** length_penalty
        if np.isfinite(rank):
            ranked.append((sequence[-1] != END, -rank, sequence, sum(scores)))
    return [(sequence, score) for _, _, sequence, score in sorted(ranked)]


def get_sequences(result, row=0):
    pairs = zip(np.asarray(result.ids[row]).tolist(), result.lengths[row])
    return [ids[:length] for ids, length in pairs if length]


def assert_sequences_equal(result, expected, row=0):
    """Check that `result` has the first of the `expected` sequences, and then empty ranks."""
    n = result.scores.shape[1]
    expected = expected[:n]
    padding = n - len(expected)
    assert get_sequences(result, row) == [sequence for sequence, _ in expected]
    scores = [score for _, score in expected] + [-np.inf] * padding
    np.testing.assert_allclose(result.scores[row], scores, atol=1e-4)
    ended = [sequence[-1] == END for sequence, _ in expected]
    assert np.asarray(result.finished[row]).tolist() == ended + [False] * padding


MODES = {"greedy": {}, "sample": {"n": 8, "seed": 0}, "beam": {"beam_width": 3, "n_best": 3}}


def run_mode(decoder, mode, *args, **options):
    return getattr(decoder, mode)(*args, **MODES[mode], **options)
