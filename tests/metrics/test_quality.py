import math

import pytest
from sacrebleu.metrics import BLEU

from keras_topiccells import metrics
from keras_topiccells.text.files import read_rows


def test_bleu_matches_manual_calculation():
    # The 1- to 4-gram precisions are 4/5, 3/4, 2/3 and 1/2; the reference has 6 tokens.
    expected = 100 * math.exp(1 - 6 / 5) * (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25
    assert metrics.bleu(["A b c d x"], [["a b c d e f"]]) == pytest.approx(expected)
    assert metrics.bleu(["春风又绿岸"], [["春风又绿江南"]]) == pytest.approx(expected)


@pytest.mark.parametrize(
    "reference",
    [
        "วันนี้อากาศดีมาก",
        "きょうはラーメンをたべます。",
        "東京で寿司をたべました。",
        "ມື້ນີ້ອາກາດດີຫຼາຍ",
        "ថ្ងៃនេះអាកាសធាតុល្អ",
        "ဒီနေ့ရာသီဥတုကောင်းတယ်",
        "བཀྲ་ཤིས་བདེ་ལེགས།",
    ],
    ids=["Thai", "kana", "Japanese", "Lao", "Khmer", "Myanmar", "Tibetan"],
)
def test_bleu_scores_unspaced_scripts_by_characters(reference):
    assert metrics.bleu([reference], [[reference]]) == pytest.approx(100)
    output = reference[:5] + reference[6:]
    expected = BLEU(tokenize="char").corpus_score([output], [[reference]]).score
    assert metrics.bleu([output], [[reference]]) == pytest.approx(expected)


def test_bleu_does_not_pad_references_with_empty_texts():
    outputs, references = ["a b c d", "e"], [["a b c d", "x"], ["e f g h"]]
    assert metrics.bleu(outputs, references) == pytest.approx(100 * math.exp(1 - 8 / 5))


def test_bleu_reproduces_published_e2e_baseline(shared_data):
    references = {}
    for row in read_rows(shared_data / "e2e/testset_w_refs.csv"):
        references.setdefault(row.input, []).append(row.text)
    rows = read_rows(shared_data / "e2e/tgen-outputs.tsv")
    score = metrics.bleu([row.text for row in rows], [references[row.input] for row in rows])
    assert score == pytest.approx(65.93, abs=0.01)


@pytest.mark.parametrize("arguments", [([], []), (["a"], []), (["a"], ["a"]), (["a"], [[]])])
def test_bleu_rejects_misaligned_arguments(arguments):
    with pytest.raises(ValueError, match="`references`"):
        metrics.bleu(*arguments)


def test_coverage_matches_inflections_but_not_substrings_or_split_phrases():
    text = "Cream and ice: the Dogs were running to a category."
    assert metrics.missing_topics("dog, run, cat, ice cream", text) == ["cat", "ice cream"]
    assert metrics.topic_coverage(["dog run cat", "sun"], [text, ""]) == 0.5


def test_diversity_ignores_ngrams_across_texts():
    assert metrics.diversity(["a b", "a b"]) == 0.5
    assert metrics.diversity(["a"]) == 0
