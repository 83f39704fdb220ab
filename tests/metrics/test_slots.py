import pytest

from keras_topiccells.metrics import RNNLGBenchmark, polarity_accuracy, slot_error
from keras_topiccells.text.acts import parse_act
from keras_topiccells.text.learning.tokenizer import learn_tokenizer
from keras_topiccells.text.tokens import tokenize_text

ACT = "inform(name=Thai House; food=Thai; area=Soho; price=£9)"
COMPARISON = "compare(name=Ax; price=5; name=Bo; price=7)"


@pytest.mark.parametrize(
    "act, text, error",
    [
        (ACT, "Thai House has Thai food for £9 in Soho.", 0),
        (ACT, "Thai House has food for £9 in Soho.", 0.25),
        (ACT, "Thai House in Soho has food for £9 in Soho.", 0.5),
        (ACT, "Thai House has Thai food for £90 in Soho.", 0.25),
        (COMPARISON, "Bo costs 7 and Ax costs 5.", 0),
        (COMPARISON, "Ax costs 7 and Bo costs 5.", 0.5),
        (COMPARISON, "Bo costs 5 and Ax costs 7.", 0.5),
        (COMPARISON, "Ax costs 5 or 7, unlike Bo.", 0.25),
    ],
)
def test_slot_error_counts_missing_repeated_and_misattributed_values(act, text, error):
    assert slot_error([act], [text]) == error


@pytest.mark.parametrize(
    "value, matching_texts, other_texts",
    [
        ("3", ["3", "3.", "3.0", "3kg", "a 3-star", "F-3", "Bo - 3", "1-3", "Fine.3"], []),
        ("3", [], ["-3", "at −3", "(–3)", "-3kg", "-$3", "$-3", "气温-3度", "5, -3"]),
        ("3", [], ["3.5", "0.3", "at .3", "-.3", "3,000", "3:30", "13", "3½", "3 ½"]),
        ("-3", ["-3", "at −3°C", "气温-3度", "from -3 to 5"], ["3", "1-3", "-3.5"]),
        ("0.5", ["at .5", "$.50"], ["-.5", "5"]),
        ("$3", ["$3", "$1-$3"], ["-$3", "$-3"]),
        ("25", ["20-25", "20–25", "£20-£25", "20 -25", "20%-25%", "20度-25度"], ["20 to -25"]),
        ("20-25", ["20-25", "20 - 25"], ["-20-25"]),
    ],
)
def test_slot_error_does_not_match_part_of_number(value, matching_texts, other_texts):
    texts = matching_texts + other_texts
    assert [text for text in texts if not slot_error([{"size": value}], [text])] == matching_texts


def test_slot_error_is_micro_averaged():
    assert slot_error([ACT, "name[Bo], kids[no]"], ["Thai House", "Bo"]) == 3 / 5
    with pytest.raises(ValueError, match="got 1 and 2"):
        slot_error([ACT], ["a", "b"])


@pytest.mark.parametrize(
    "act, text, is_correct",
    [
        ("inform(dogs=no)", "It doesn't allow dogs.", True),
        ("inform(dogs=no)", "It allows dogs.", False),
        ("inform(dogs=yes)", "Dogs aren't allowed.", False),
        ("inform(dogs=yes)", "It is nice.", False),
        ("inform(dogs=yes)", "It takes dogs, but no dogs.", False),
        ("inform(name=No Way; dogs=yes)", "No Way takes dogs.", True),
        ("inform(dogs=no)", "It is petless.", True),
        ("none(dogs=yes)", "No hotel takes dogs.", True),
        ("none(dogs=no)", "No hotel takes dogs.", False),
        ("compare(name=A; dogs=yes; name=B; dogs=no)", "B takes no dogs, A takes dogs.", True),
        ("compare(name=A; dogs=yes; name=B; dogs=no)", "A takes no dogs, B takes dogs.", False),
    ],
)
def test_polarity_accuracy_detects_negation(act, text, is_correct):
    assert (
        polarity_accuracy([act], [text], {"dogs": ["dogs", "petless"]}, ["petless"], ["none"])
        == is_correct
    )


def test_polarity_counts_only_texts_with_a_yes_or_no():
    acts, keywords = ["inform(name=A)", "select(dogs=yes; dogs=no)"], {"dogs": ["dogs"]}
    assert polarity_accuracy([*acts, "inform(dogs=yes)"], ["A", "Dogs?", "Dogs!"], keywords) == 1
    with pytest.raises(ValueError, match="No act has a yes or a no"):
        polarity_accuracy(acts, ["A", "Dogs?"], keywords)


@pytest.mark.parametrize(
    "domain, published, reference_error",
    [("restaurant", 0.4260, 0.0025), ("hotel", 0.5406, 0.0145), ("laptop", 0.3761, 0.0017)],
)
def test_rnnlg_reproduces_published_handcrafted_scores(
    shared_data, domain, published, reference_error
):
    benchmark = RNNLGBenchmark(domain, "test", shared_data)
    baseline = [texts[:1] for texts in benchmark.build_references(benchmark.handcrafted)]
    assert round(benchmark.score(baseline, normalise=False).bleu, 4) == published
    reference_scores = benchmark.score(benchmark.build_references(benchmark.texts), normalise=False)
    assert round(reference_scores.slot_error, 4) == reference_error


def test_rnnlg_normalization_splits_attached_suffixes(shared_data):
    benchmark = RNNLGBenchmark("restaurant", "valid", shared_data)
    split = "bo price -s suit child -s"
    joined = learn_tokenizer(benchmark.texts).join(tokenize_text(split))
    assert joined.endswith("prices suit children")
    assert benchmark.normalize_text(joined) == split
    with pytest.raises(ValueError, match="list of texts for each of 1039"):
        benchmark.score(benchmark.texts)


def test_rnnlg_normalization_preserves_values(shared_data):
    benchmark = RNNLGBenchmark("laptop", "valid", shared_data)
    act = parse_act("inform(name=X 1; design=matt & glossy; drive=2 gb)")
    text = benchmark._normalize_output("The X 1 2 gb has matt & glossy ports & keys.", act)
    assert text == "the X 1 2 gb has matt & glossy port -s and keys ."
