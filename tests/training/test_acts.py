import json
import re
import shutil
from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_topiccells as ktc
from keras_topiccells.models import search
from keras_topiccells.text.acts import parse_act
from keras_topiccells.text.datasets import demo_path
from keras_topiccells.text.tokens import PAD, START, UNKNOWN
from keras_topiccells.training.acts import ActTrainer

DEMO = demo_path("acts").parent
PAIRS = [
    tuple(json.loads(line).values()) for line in (DEMO / "acts.jsonl").read_text().splitlines()
]
TINY = {"units": 16, "embedding_size": 16, "verbose": False}


@pytest.fixture(scope="module")
def generator():
    return ktc.ActGenerator.train(PAIRS, units=64, embedding_size=32, verbose=False)


@pytest.fixture(scope="module")
def saved_path(generator, tmp_path_factory):
    generator.save(path := tmp_path_factory.mktemp("acts") / "model.keras")
    return path


def generate_best_output(generator, act, **options):
    return generator.generate([act], **options)[0].outputs[0]


def test_unseen_values_are_copied_verbatim(generator):
    output = generate_best_output(
        generator, "inform(name=café ZOË {food}; food=Ethiopian; near=St. Mary's)"
    )
    assert re.fullmatch(
        r"café ZOË \{food\} (is an Ethiopian restaurant|serves Ethiopian food) "
        r"(near|close to) St\. Mary's\.",
        output.text,
    )
    assert output.missing == []


def test_batch_size_does_not_change_texts(generator, monkeypatch):
    inputs = [value for value, _ in PAIRS[:: len(PAIRS) // 10]]
    together = generator.generate(inputs, n_best=2)
    monkeypatch.setattr(search, "_BATCH_SIZE", 3)
    for whole, part in zip(together, generator.generate(inputs, n_best=2), strict=True):
        assert [each.text for each in part.outputs] == [each.text for each in whole.outputs]


def test_input_forms_give_same_text(generator):
    forms = ["inform(name=Bo; kids=no)", "Kids[false], NAME[Bo]", {"name": "Bo", "kids": False}]
    assert len({each.text for each in generator.generate([*forms, [*forms[2].items()]])}) == 1


@pytest.mark.parametrize("kids, terrace", [*product([True, False], repeat=2)])
def test_polarity_is_realized(generator, kids, terrace):
    act = {"name": "Bo", "food": "Thai", "kids": kids, "terrace": terrace}
    keywords = {"kids": ["children", "family"], "terrace": ["terrace"]}
    texts = [output.text for output in generator.generate(act, n_best=3)[0].outputs]
    assert len(set(texts)) == 3
    assert ktc.metrics.polarity_accuracy([act] * 3, texts, keywords) == 1


def test_comparison_keeps_each_value_with_its_entity(generator):
    text = generate_best_output(
        generator, "compare(name=Zed; food=Thai; name=Abe; food=Irish)"
    ).text
    assert re.fullmatch(r"Zed serves Thai food, wh\w+ Abe serves Irish food\.", text)
    text = generate_best_output(
        generator, {"act": "compare", "name": ["Zed", "Abe"], "price": ["high", "low"]}
    ).text
    assert re.search(r"Zed is (expensive|upmarket|pricey).*Abe is (cheap|inexp|afford)", text)


SLOTS = st.lists(st.sampled_from(["name", "food", "area", "near"]), min_size=1, max_size=7)


@given(
    SLOTS,
    st.sampled_from(["inform", "compare", "goodbye"]),
    st.sampled_from(["beam", "greedy", "sample"]),
)
@pytest.mark.filterwarnings("ignore:An input lacks")
def test_each_value_appears_once_or_in_missing(generator, names, kind, mode):
    act = [("act", kind), *((name, f"V{i}v") for i, name in enumerate(names))]
    output = generate_best_output(generator, act, mode=mode, seed=1)
    counts = Counter(re.findall(r"V(\d)v", output.text))
    assert output.text and "{" not in output.text and set(counts.values()) == {1}
    omitted = Counter(name for i, name in enumerate(names) if str(i) not in counts)
    assert omitted <= Counter(output.missing)
    if len(set(names)) == len(names):
        assert not output.missing


def test_special_tokens_and_unrequested_placeholders_are_masked(saved_path):
    generator = ktc.load(saved_path)
    bias = generator.network.weights["forward/word_bias"]
    boosted_ids = [PAD, START, UNKNOWN, *generator.vocabulary.encode(["{name}", "{food}"])]
    bias[boosted_ids] += 30
    text = generate_best_output(generator, "inform(name=Bo; kids=yes)").text
    assert text.count("Bo") == 1 and not re.search("[<{]", text)


def test_unrealized_slots_are_listed_in_missing(generator):
    assert generate_best_output(generator, "inform(name=Bo; price=medium)").missing == [
        "price"
    ]  # never copied
    assert generate_best_output(generator, "inform(name=Bo; food=Thai)", banned="thai").missing == [
        "food"
    ]
    assert generate_best_output(
        generator, "inform(name=Bo; terrace=no)", banned="terrace"
    ).missing == ["terrace"]
    assert (
        len(
            generate_best_output(
                generator, "name[Bo], food[Thai], area[Soho]", max_length=2
            ).missing
        )
        == 1
    )


def test_unknown_name_error_suggests_nearest_and_file_continues(generator, tmp_path):
    with pytest.raises(ValueError, match="no slot 'fod'.*nearest known: 'food'"):
        generator.generate("inform(fod=Thai)")
    (path := tmp_path / "inputs.txt").write_text("informs(name=Bo)\nname[Bo\ninform(name=Bo)\n")
    first, second, third = generator.generate(path)
    assert re.search("line 1.*no act type 'informs'.*'inform'", first.error)
    assert "line 2" in second.error and "Bo" in third.text


def test_trace_shows_action_vector_decay(generator):
    output = generate_best_output(generator, "inform(name=Bo; food=Thai)", trace=True, prefix="You")
    assert output.text.startswith("You") and output.labels == ["inform()", "{food}", "{name}"]
    action = output.trace["action"]
    assert action.shape == (len(output.tokens) + 1, 3)
    assert (action[:, 0] == 1).all() and (np.diff(action, axis=0) <= 0).all()
    assert action[-1, 1:].max() < 0.2


def test_evaluation_generates_without_references(generator):
    acts, texts = zip(*PAIRS[:20])
    aligned, shuffled = (generator.evaluate(acts, each) for each in (texts, texts[::-1]))
    assert aligned["slot_error"] == shuffled["slot_error"] == 0
    assert aligned["diversity"] == shuffled["diversity"]
    assert aligned["bleu"] > 50 > shuffled["bleu"]


def test_saved_file_reproduces_seeded_samples(generator, saved_path, tmp_path):
    loaded = ktc.load(shutil.copy(saved_path, tmp_path))
    acts = ["recommend(name=Zoë 北京; price=low; kids=no)"] * 3
    first, same, other = (
        [each.text for each in model.generate(acts, temperature=1.5, seed=seed)]
        for model, seed in ((generator, 1), (loaded, 1), (loaded, 2))
    )
    assert first == same != other


def test_demo_inputs_are_unseen_and_fully_realized(generator):
    generations = generator.generate(DEMO / "acts_unseen.txt", errors="raise")
    assert not {each.input for each in generations} & {act for act, _ in PAIRS}
    assert not any(each.outputs[0].missing for each in generations)


def test_deep_model_with_backward_reranker_learns_chinese(tmp_path):
    pairs = [
        (
            {"店名": name, "菜系": food, "停车": parks},
            f"{name}做{food}，{'可以' if parks else '不能'}停车。",
        )
        for name, food, parks in product(
            ["松鹤楼", "全聚德", "知味观", "陶陶居", "老正兴"],
            ["川菜", "粤菜", "湘菜", "面食", "火锅"],
            [True, False],
        )
    ]
    options = {"layers": 2, "backward": True, "epochs": 25, "learning_rate": 0.03}
    ktc.ActGenerator.train(pairs, out=tmp_path / "m.keras", **options, **TINY)
    generator, act = (
        ktc.load(tmp_path / "m.keras"),
        {"店名": "小南国", "菜系": "本帮菜", "停车": False},
    )
    assert generate_best_output(generator, act).text == "小南国做本帮菜，不能停车。"

    network, vocabulary = generator.network, generator.vocabulary
    action = generator.inventory.make_action_vector(generator.inventory.request(parse_act(act)).act)
    step, state = network.create_step({"action": action[None]}, "backward")
    ids = ktc.Decoder.from_step(step).greedy(state).ids[0, 0]
    assert "".join(vocabulary.decode(ids)[::-1]) == "{店名}做{菜系}，不能停车。"


def test_acts_without_slots_are_learned():
    pairs = [("hello()", "Hi there."), ("bye()", "See you.")] * 25
    generator = ktc.ActGenerator.train(pairs, epochs=15, learning_rate=0.03, **TINY)
    assert [each.text for each in generator.generate(["bye()", "hello()"])] == [
        "See you.",
        "Hi there.",
    ]


def test_value_is_copied_if_paraphrase_is_banned():
    phrases = {"Thai": "Thai food", "Greek": "Greek food", "fast": "burgers"}
    pairs = [(f"food[{food}]", f"We serve {words}.") for food, words in phrases.items()] * 17
    generator = ktc.ActGenerator.train(pairs, epochs=15, learning_rate=0.03, **TINY)
    assert generate_best_output(generator, "food[fast]").text == "We serve burgers."
    output = generate_best_output(generator, "food[fast]", banned="burgers")
    assert (output.text, output.missing) == ("We serve fast food.", [])


def test_rare_acts_are_upsampled_in_training_only(generator):
    pairs = [(parse_act("inform(name=Bo)"), "Bo.")] * 99 + [(parse_act("request(food)"), "What?")]
    assert len(generator.encode_pairs(pairs)) == 100
    assert len(ActTrainer(generator).augment_pairs(pairs, np.random.default_rng(0))) == 102


def test_further_training_on_old_rows_keeps_slot_accuracy(generator, saved_path, recwarn):
    loaded = ktc.load(saved_path).fit(PAIRS[:10], verbose=False)
    assert len(loaded.history.epochs) > len(generator.history.epochs)
    assert not [each for each in recwarn if "vocabulary" in str(each.message)]
    assert not any(each.outputs[0].missing for each in loaded.generate([a for a, _ in PAIRS[::10]]))


def test_input_without_usual_slot_causes_warning(generator):
    with pytest.warns(UserWarning, match="lacks name, which training always had"):
        assert "Thai" in generate_best_output(generator, "inform(food=Thai)").text
