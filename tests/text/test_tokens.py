import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_topiccells.text.learning.tokenizer import learn_tokenizer
from keras_topiccells.text.tokens import UNKNOWN, Tokenizer, Verbatim, Vocabulary, tokenize_text


@pytest.mark.parametrize(
    "text",
    [
        "Tom's café isn't dear: £10.50 (or $1,200), at 9:30.",
        'She said "go home" to a family-friendly pub in New York. It was 5% full!',
        "the lower case , spaced style of some corpora .",
        "Où est-il ? À Paris !",
        "春风又绿江南岸，明月何时照我还。",
        "春风 又 绿 江南 岸 ， 明月 何时 照 我 还 。",
        "我用iPhone拍了3张照片。",
    ],
)
def test_split_and_join_round_trip_training_text(text):
    learned = learn_tokenizer([text] * 3)
    tokenizer = msgspec.json.decode(msgspec.json.encode(learned), type=Tokenizer)
    assert tokenizer.join(tokenizer.split(text)) == text


def test_chinese_segmentation_follows_corpus():
    assert learn_tokenizer(["春风 又 绿 江南"]).split("春风 十里") == ["春风", "十里"]
    assert learn_tokenizer(["春风又绿江南岸 明月何时照我还"]).split("春风") == ["春", "风"]


def test_capitalization_depends_on_bigram():
    tokenizer = learn_tokenizer(["We saw New York."] * 2 + ["We saw a new car."] * 3)
    assert tokenizer.join(tokenize_text("a new car saw new york.")) == "A new car saw New York."


def test_split_suffixes_are_reattached():
    tokenizer = learn_tokenizer(["it allows child -s and is moderate -ly priced"])
    tokens = tokenizer.split("child -s like cheap -er dish -s moderate -ly")
    assert tokenizer.join(tokens) == "children like cheaper dishes moderately"


def test_verbatim_token_is_copied_unchanged():
    tokenizer = learn_tokenizer(["We like it."])
    values = [Verbatim("eBay"), "like", Verbatim(".NET {0} \\1"), "."]
    assert tokenizer.join(values) == "eBay like .NET {0} \\1."


def test_unk_in_corpus_maps_to_unknown_id():
    tokens = tokenize_text("好 <UNK> </s>", segmented=True)
    assert Vocabulary.from_corpus([tokens]).encode(tokens)[1] == UNKNOWN
    assert "</s>" not in tokens


@given(st.text("abC 1.,'\"-!(春。é\n", max_size=40))
def test_round_trip_preserves_non_space_characters(text):
    tokenizer = learn_tokenizer([text])
    joined = tokenizer.join(tokenizer.split(text))
    assert "".join(joined.lower().split()) == "".join(text.lower().split())


def test_vocabulary_keeps_most_frequent_tokens():
    texts = [["c", "b", "b", "a", "a", "a"]]
    assert Vocabulary.from_corpus(texts, min_count=2).tokens[4:] == ["a", "b"]
    assert Vocabulary.from_corpus(texts, max_size=6, reserved=["<x>"]).tokens[4:] == ["<x>", "a"]


@pytest.mark.parametrize(
    ("text", "tokens", "expected"),
    [
        ("we like tea", ["we", Verbatim("春风"), "tea"], "we 春风 tea"),
        ("我们 喜欢 春风", ["我们", Verbatim("eBay"), "春风"], "我们 eBay 春风"),
        ("我们喜欢春风", ["我", Verbatim("eBay"), "风"], "我eBay风"),
    ],
)
def test_value_in_other_script_uses_corpus_word_spacing(text, tokens, expected):
    assert learn_tokenizer([text]).join(tokens) == expected


@pytest.mark.parametrize("text", ["It is 20° now", "Pay ₹20 now", "See #20 now", "Add 20 % now"])
def test_copied_number_uses_corpus_number_spacing(text):
    tokenizer = learn_tokenizer([text])
    tokens = [Verbatim("7") if token == "20" else token for token in tokenizer.split(text)]
    assert tokenizer.join(tokens) == text.replace("20", "7")


def test_period_inside_name_does_not_start_sentence():
    text = "We won. It was fun. Ask the U.S. team. See example.com now. Go on. Do."
    tokenizer = learn_tokenizer([text] * 2)
    assert tokenizer.join(tokenizer.split(text)) == text


def test_grapheme_that_includes_space_can_be_learned():
    text = "Page \u0600 1 of Two"  # U+0600 forms one grapheme with the next character
    tokenizer = learn_tokenizer([text] * 2)
    assert tokenizer.join(tokenizer.split(text)).split() == text.split()


def test_stored_keys_are_those_of_format_1():
    expected = "segmented suffixes capitals spellings pair_spellings spaces"
    assert " ".join(msgspec.to_builtins(Tokenizer())) == expected
