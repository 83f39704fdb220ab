import json
import shutil
import zipfile
from copy import deepcopy
from itertools import product

import msgspec
import numpy as np
import pytest

import keras_topiccells as ktc
from keras_topiccells.backend.compat import keras
from keras_topiccells.models import search
from keras_topiccells.text.tokens import PAD, START, UNKNOWN, Tokenizer
from keras_topiccells.training.topics import TopicTrainer

PAIRS = [
    (f"{thing}, {who}, {verb}", f"The {who} {verb}s {'a very old' if old else 'a'} {thing}.")
    for who, verb, (old, thing) in product(
        ["dog", "cat", "Zoë", "farmer", "child"],
        ["find", "paint", "want"],
        enumerate(["ball", "ice cream", "hat", "kite"]),
    )
]
SMALL = {"units": 32, "embedding_size": 24, "learning_rate": 0.02, "verbose": False}


@pytest.fixture(scope="module")
def generator():
    return ktc.TopicGenerator.train(PAIRS, epochs=40, **SMALL)


def generate_best_output(generator, topics, **options):
    return generator.generate([topics], **options)[0].outputs[0]


def test_topics_are_realized_with_inflection(generator):
    inputs = ["ball, paint, zoë", "ice cream, want, dog"]
    texts = [str(each) for each in generator.generate(inputs, require_topics=False)]
    assert texts == ["The Zoë paints a ball.", "The dog wants a very old ice cream."]


def test_batch_size_does_not_change_texts(generator, monkeypatch):
    inputs = [value for value, _ in PAIRS[::6]]
    together = generator.generate(inputs, n_best=2)
    monkeypatch.setattr(search, "_BATCH_SIZE", 3)
    for whole, part in zip(together, generator.generate(inputs, n_best=2), strict=True):
        assert [each.text for each in part.outputs] == [each.text for each in whole.outputs]


def test_all_topics_appear_and_unseen_topic_is_copied(generator):
    output = generate_best_output(generator, "dog, cat, find, hat, eBay {0}")
    assert output.missing == []
    assert "eBay {0}" in output.text


def test_unrealized_topics_are_listed_in_missing(generator):
    output = generate_best_output(generator, "dog, hat, yak", banned=["hat", "yak"])
    assert output.missing == ["hat", "yak"]
    assert generate_best_output(generator, "dog, hat, kite", max_length=2).missing == ["kite"]


@pytest.mark.parametrize("length", [5, 13])
def test_requested_length_is_met(generator, length):
    assert (
        abs(len(generate_best_output(generator, "dog, hat", length=length).tokens) - length)
        <= 0.15 * length
    )


def test_long_form_text_targets_median_length_unless_bounded(generator, monkeypatch):
    statistics = msgspec.structs.replace(generator.settings.statistics, median_lengths=[30, 50])
    monkeypatch.setattr(generator.settings, "statistics", statistics)
    options = {"no_repeat_ngram": 0, "repetition_penalty": 1.0}
    results = generator.generate(["dog, hat", "cat", "cat, kite"], **options)
    sizes = [len(result.outputs[0].tokens) for result in results]
    assert sizes == pytest.approx([50, 30, 50], rel=0.15)
    assert len(generate_best_output(generator, "dog, hat", max_length=50, **options).tokens) < 20


def test_n_best_outputs_have_prefix_and_trace(generator):
    outputs = generator.generate("dog, hat", n_best=3, prefix="A very", trace=True)[0].outputs
    assert len({output.text for output in outputs}) == 3
    for output in outputs:
        assert output.text.startswith("A very") and output.labels == ("dog", "hat")
        assert output.trace["coverage"].shape == (len(output.tokens) + 1, 2)
        np.testing.assert_allclose(output.trace["attention"].sum(axis=1), 1, rtol=1e-5)


def test_special_tokens_are_masked(generator):
    boosted = deepcopy(generator)
    boosted.network.weights["word_bias"][[PAD, START, UNKNOWN]] += 30
    output = generate_best_output(boosted, "dog, hat")
    assert "<" not in output.text and output.missing == []


def test_bad_input_raises_in_list_but_not_in_file(generator, tmp_path):
    with pytest.raises(ValueError, match="input 2: give 1 to 20 topics"):
        generator.generate(["dog", ","])
    with pytest.raises(ValueError, match="is a dialogue act"):
        generator.generate("inform(name=A; food=b)")
    (tmp_path / "inputs.txt").write_text("dog\n,\ncat\n")
    dog, bad, cat = generator.generate(tmp_path / "inputs.txt")
    assert "dog" in dog.text and "cat" in cat.text and "line 2" in bad.error


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"beam_width": 10**6}, "`beam_width` .* from 1 to 256"),
        ({"length": 10**6}, "`length` .* from 1 to 1000"),
        ({"mode": "greedy", "top_p": 0.5}, "`top_p` applies to sampling"),
        ({"prefix": "yak"}, "`prefix` has 'yak'"),
        ({"prefix": "a very old", "max_length": 2}, "`prefix` has 3 tokens.* is 2"),
        ({"prefix": 5}, "`prefix` must be a string"),
        ({"banned": [5]}, "`banned` must be a list of strings"),
        ({"seed": "one"}, "`seed` must be an integer"),
        ({"require_topics": "no"}, "`require_topics` must be"),
        ({"temperature": 0}, "`temperature` must be"),
        ({"top_k": 0}, "`top_k` must be"),
        ({"top_p": 1.5}, "`top_p` must be"),
        ({"length_penalty": -1}, "`length_penalty` must be"),
        ({"no_repeat_ngram": -1}, "`no_repeat_ngram` must be"),
        ({"repetition_penalty": 0}, "`repetition_penalty` must be"),
        ({"beams": 3}, "no option `beams`.*`beam_width`"),
    ],
)
def test_invalid_option_error_names_option(generator, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        generator.generate("dog", **options)


def test_evaluation_generates_without_references(generator):
    inputs, texts = zip(*PAIRS[:8])
    aligned, shuffled = generator.evaluate(inputs, texts), generator.evaluate(inputs, texts[::-1])
    assert aligned["bleu"] > 90 > shuffled["bleu"]
    assert aligned["perplexity"] < 1.2 < shuffled["perplexity"]
    assert aligned["diversity"] == shuffled["diversity"]
    assert aligned["topic_coverage"] == shuffled["topic_coverage"] == 1


def test_saved_file_reproduces_samples_and_trains_further(generator, tmp_path):
    generator.save(tmp_path / "a.keras")
    assert [path.name for path in tmp_path.iterdir()] == ["a.keras"]
    loaded = ktc.load(shutil.move(tmp_path / "a.keras", tmp_path / "b.keras"))
    options = {"temperature": 2.0, "n_best": 4, "seed": 1}
    samples = generator.generate("Zoë, 春风", **options)
    assert loaded.generate("Zoë, 春风", **options) == samples
    assert generator.generate("Zoë, 春风", **{**options, "seed": 2}) != samples

    loaded.fit(PAIRS, epochs=1, learning_rate=1e-3, validation_split=0, verbose=False)
    assert loaded.history.epochs[:-1] == generator.history.epochs
    assert loaded.history.epochs[-1]["loss"] < generator.history.epochs[0]["loss"] / 5


def test_failed_save_preserves_existing_file(generator, tmp_path, monkeypatch):
    def raise_disk_full(*arguments, **options):
        raise OSError("No space left")

    (tmp_path / "a.keras").write_text("old")
    monkeypatch.setattr(np, "save", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        generator.save(tmp_path / "a.keras")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_damaged_newer_and_pickled_files_are_refused(generator, tmp_path):
    path = tmp_path / "a.keras"
    generator.save(path)
    whole = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        description = json.loads(archive.read("topiccells.json"))
        weights = [name for name in archive.namelist() if name.endswith(".npy")]

    def rewrite_archive(**changes):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("topiccells.json", json.dumps({**description, **changes}))
            for name in weights:
                with archive.open(name, "w") as member:
                    np.save(member, np.array([{}]), allow_pickle=True)

    for damage_file, cause in (
        (lambda: path.write_bytes(whole[:-100]), "damaged"),
        (lambda: rewrite_archive(format_version=99), "version 99.*Upgrade"),
        (rewrite_archive, "the file has object"),
    ):
        damage_file()
        with pytest.raises(ValueError, match=cause):
            ktc.load(path)


def test_invalid_arguments_raise_before_training(tmp_path):
    callbacks = [keras.callbacks.LambdaCallback(on_train_begin=lambda logs: pytest.fail("trained"))]
    for data, options, cause in (
        (PAIRS, {"out": tmp_path / "no" / "a.keras"}, "Cannot write"),
        (PAIRS, {"model": "gpt"}, "`model` must be one of"),
        (PAIRS, {"epoch": 3}, "no option `epoch`.*`epochs`"),
        ([*PAIRS, ("dog", "")], {}, "1 of 61 rows(.|\n)*example 61: the text is empty"),
        ([("dog", "a " * 1001)], {}, "limit of 1000 tokens"),
    ):
        with pytest.raises((OSError, ValueError, TypeError), match=cause):
            ktc.TopicGenerator.train(data, callbacks=callbacks, **options)


def test_word_vectors_are_set_before_training(tmp_path):
    (tmp_path / "glove.txt").write_text("dog 1 2 3\ncat -1 -2 -3\n")

    def check_embeddings(logs):
        table = callback.model.get_weights()[0]
        assert any(np.allclose(row[:3] / row[0], [1, 2, 3]) for row in table)
        raise KeyboardInterrupt

    callback = keras.callbacks.LambdaCallback(on_train_begin=check_embeddings)
    with pytest.raises(KeyboardInterrupt):
        ktc.TopicGenerator.train(PAIRS, word_vectors=tmp_path / "glove.txt", callbacks=[callback])


def test_rare_inflected_form_is_kept_and_shares_lemma():
    pairs = [(("wag",), "dogs wag tails , " * 200)] * 40 + [(("wag",), "a yak is wagging")]
    _, vocabulary, settings = TopicTrainer.create_settings(pairs, Tokenizer())
    assert "yak" not in vocabulary
    assert settings.architecture.inflections == [[*vocabulary.encode(["wagging", "wag"]), 2]]


def test_seeded_training_on_chinese_themes_is_repeatable():
    words = ["春风", "明月", "江南", "故人", "青山"]
    pairs = [
        (["思乡", "离别"][: 1 + i % 2], f"{a}照{b}。")
        for i, (a, b) in enumerate(product(words, words))
    ]
    options = {**SMALL, "model": "tav", "copy": False, "epochs": 20, "validation_split": 0}
    first, second = (ktc.TopicGenerator.train(pairs * 2, **options) for _ in range(2))
    assert first.history == second.history
    output = generate_best_output(first, "思乡 月球", mode="greedy")
    assert output.text in {text for _, text in pairs}
    assert output.missing == ["思乡", "月球"]
