import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_topiccells.text.acts import parse_act
from keras_topiccells.text.delexicalization import Grammar, find_value_positions, lexicalize_tokens
from keras_topiccells.text.files import read_rows
from keras_topiccells.text.inventory import Inventory, align
from keras_topiccells.text.learning.inventory import MAX_FEATURES
from keras_topiccells.text.slot_errors import find_slot_errors
from keras_topiccells.text.tokens import Tokenizer, tokenize_text

FOODS = {"Thai": "Thai food", "Greek": "Greek food", "fast": "burgers", "": "meals"}
DOGS = {"yes": " It allows dogs.", "no": " It does not allow dogs.", "": ""}
PAIRS = [
    ({"name": name, "food": food, "dogs": dogs}, f"{name} serves {FOODS[food]}.{DOGS[dogs]}")
    for name, food, dogs in product(["Ax", "Bo", "Cy", "Di", "Ed", "Flo"], FOODS, DOGS)
]


def align_pairs(pairs):
    return align([(parse_act(act), text) for act, text in pairs], tokenize_text)


@pytest.fixture(name="inventory", scope="module")
def learn_inventory():
    learned = Inventory.learn(align_pairs(PAIRS))
    return msgspec.json.decode(msgspec.json.encode(learned), type=Inventory)


def test_slot_can_have_copied_and_paraphrased_values(inventory):
    assert inventory.paraphrased == {"food": ["fast"]}
    encoded = inventory.request(parse_act("name[Gus], food[Irish], dogs[false]"))
    assert encoded.values() == {"{name}": ["Gus"], "{food}": ["Irish"]}
    action = inventory.make_action_vector(encoded.act)
    active = [label for label, value in zip(inventory.labels, action) if value]
    assert active == ["inform()", "dogs=*", "dogs=no", "{food}", "{name}"]
    assert not inventory.request(parse_act("food[Fast]")).values()


@pytest.mark.parametrize(
    "act, text, missing, added",
    [
        ("dogs[no]", "it does not allow dogs", [], 0),
        ("dogs[no]", "it allows dogs", ["dogs"], 1),
        ("dogs[yes]", "it does not allow dogs", ["dogs"], 1),
        ("dogs[yes]", "it serves meals", ["dogs"], 0),
        ("dogs[yes]", "it allows dogs . it allows dogs", [], 1),
        ("name[Bo]", "{name} serves burgers", [], 1),
        ("name[Bo], food[fast]", "{name} serves burgers", [], 0),
        ("name[Bo], food[Thai]", "{name} serves {name}", ["food"], 1),
    ],
)
def test_missing_contradicted_and_added_slots_are_detected(inventory, act, text, missing, added):
    errors = find_slot_errors(
        inventory.request(parse_act(act)).act, text.split(), inventory.classifiers
    )
    assert ([pair.slot for pair in errors.missing], errors.added_count) == (missing, added)


def test_excess_values_share_last_placeholder(inventory):
    encoded = inventory.request(parse_act({"name": "Bo", "food": ["Thai", "Irish"]}))
    assert encoded.values()["{food}"] == ["Thai, Irish"] and not encoded.unsupported_slots


def test_yes_is_copied_in_non_boolean_slot(inventory):
    assert inventory.request(parse_act("name[Yes]")).values() == {"{name}": ["Yes"]}


def test_delexicalized_example_omits_absent_values(inventory):
    (example,) = align_pairs([("name[Bo], food[Indian]", "An Indian pub")])
    delexicalized = inventory.delexicalize_example(example)
    assert [pair.slot for pair in delexicalized.act.pairs] == [
        "food"
    ] and delexicalized.absent_count == 1


def test_equal_values_match_distinct_positions():
    assert find_value_positions(["2", "or", "2"], [["2"], ["2"], ["2"]]) == [[0], [2], []]


@pytest.mark.parametrize(
    "value, article",
    [
        ("Irish", "an"),
        ("European", "a"),
        ("8 GB", "an"),
        ("180", "a"),
        ("HP", "an"),
        ("hour", "an"),
    ],
)
def test_article_agrees_with_initial_sound_of_value(value, article):
    assert lexicalize_tokens(["a", "{x}"], {"{x}": [value]}, Grammar(is_english=True)) == [
        article,
        value,
    ]
    assert lexicalize_tokens(["a", "{x}"], {"{x}": [value]}, Grammar())[0] == "a"


def test_suffix_is_kept_only_for_words_seen_with_it():
    grammar = Grammar.from_corpus([["cheap", "-ly"], ["cheap", "-ly"], ["budget", "-ly"]])
    suffixes = [
        lexicalize_tokens(["{x}", "-ly"], {"{x}": [v]}, grammar)[1] for v in ("cheap", "budget")
    ]
    assert suffixes == ["-ly", ""]


def test_feature_count_over_the_limit_raises():
    pairs = [({"id": f"{n} 1"}, f"Number {n}.") for n in range(2, MAX_FEATURES + 2)]
    with pytest.raises(ValueError, match="limit of 2000; the slot 'id'"):
        Inventory.learn(align_pairs(pairs))


def test_all_laptop_test_acts_are_supported(shared_data):
    train, test = (read_rows(shared_data / f"rnnlg/laptop/{s}.json") for s in ("train", "test"))
    inventory = Inventory.learn(align_pairs((row.input, row.text) for row in train[::2]))
    for row in test:
        inventory.check_act(act := parse_act(row.input))
        assert not inventory.request(act).unsupported_slots, row.input


def test_spuriously_correlated_ngram_is_not_a_trigger():
    """One writer always omits the slot `dogs`, and always adds "enjoy" to those texts."""
    biased_pairs = [
        ({"name": "Bo", "dogs": dogs}, "Bo serves meals. Enjoy.") for dogs in ("yes", "no")
    ]
    inventory = Inventory.learn(align_pairs(PAIRS + 12 * biased_pairs))
    act = inventory.request(parse_act("name[Bo], dogs[yes]")).act
    errors = find_slot_errors(act, tokenize_text("Bo serves meals. Enjoy."), inventory.classifiers)
    assert "dogs" in [pair.slot for pair in errors.missing]


def test_slot_name_is_trigger_for_rare_value():
    common = [(f"inform(drive={n} GB)", f"It has {n} GB of memory") for n in range(9)]
    common += [(f"inform(drive={n} GB)", f"It has {n} GB") for n in range(30)]
    rare = [(f"unknown({slot}=none)", f"I lack its {slot}") for slot in 2 * ["memory", "drive"]]
    inventory = Inventory.learn(align_pairs(common + rare))
    act = inventory.request(parse_act("unknown(memory=none)")).act
    texts = ["i lack its memory", "i lack its drive"]
    assert [
        len(find_slot_errors(act, t.split(), inventory.classifiers).missing) for t in texts
    ] == [0, 1]


def test_learning_succeeds_on_small_corpora():
    for size, start in product([1, 2, 3, 5], range(0, len(PAIRS) - 5, 7)):
        assert "{name}" in Inventory.learn(align_pairs(PAIRS[start : start + size])).features


def test_slot_copied_for_one_entity_is_supported_for_both():
    pairs = [("c(name=A; size=1; name=B; age=2)", "A is 1 , B is 2")]
    inventory = Inventory.learn(align_pairs(pairs))
    encoded = inventory.request(parse_act("c(name=X; age=3; name=Y; size=4; name=Z; age=5)"))
    assert encoded.values() == {"{name}": ["X", "Y"], "{age}": ["3"], "{size}": ["4"]}
    assert encoded.unsupported_slots == [("name", "Z"), ("age", "5")]


def test_predicted_length_depends_on_slot_values(inventory):
    encoded_acts = [
        inventory.request(parse_act(f"name[Bo], food[Thai], dogs[{x}]")) for x in ("yes", "no")
    ]
    lengths = [inventory.predict_length(encoded.act) for encoded in encoded_acts]
    assert lengths == pytest.approx([9, 11], abs=0.3)


def test_numbers_are_aligned_regardless_of_format():
    sizes = [(1000 + 100 * n, 2 + n) for n in range(9)]
    pairs = [({"price": p, "weight": w}, f"It costs ${p:,}.00 and weighs {w}kg") for p, w in sizes]
    inventory = Inventory.learn(examples := align_pairs(pairs))
    assert (
        " ".join(inventory.delexicalize_example(examples[0]).tokens)
        == "it costs $ {price} and weighs {weight} kg"
    )
    assert inventory.features == ["{price}", "{weight}"]


@pytest.mark.parametrize("values", [["red", "blue", "green"], ["yes", "no"]])
def test_unexpressed_slot_is_reported_missing(values):
    inventory = Inventory.learn(
        align_pairs([({"name": "Bo", "x": v}, "Try Bo") for v in values * 9])
    )
    encoded = inventory.request(parse_act({"name": "Bo", "x": values[0]}))
    missing = find_slot_errors(encoded.act, ["try", "{name}"], inventory.classifiers).missing
    assert [
        *(pair.slot for pair in missing),
        *(slot.name for slot in encoded.unsupported_slots),
    ] == ["x"]
    assert inventory.find_undetectable_slots() == ["x"]


def test_rare_value_is_not_confused_with_other_values():
    numerals = {"1": "one", "2": "two", "3": "three", "4": "four", "5": "five"}
    inventory = Inventory.learn(
        align_pairs([({"n": n}, f"It has {w}") for n, w in [*numerals.items()] * 3])
    )
    act = inventory.request(parse_act("n[2]")).act
    errors = [
        find_slot_errors(act, ["it", "has", word], inventory.classifiers)
        for word in ("two", "five")
    ]
    assert [len(each.missing) for each in errors] == [0, 1]


def test_y_and_n_are_yes_and_no_in_boolean_slot(inventory):
    letters = Inventory.learn(
        align_pairs(({**a, "dogs": a["dogs"][:1].upper()}, t) for a, t in PAIRS)
    )
    assert letters.features == inventory.features
    for each, value in product([letters, inventory], ["N", False]):
        assert "dogs=no" in each.request(parse_act({"dogs": value})).act.list_labels()
    assert letters.request(parse_act("name[Y]")).values() == {"{name}": ["Y"]}


def test_slot_of_all_training_acts_is_required(inventory):
    assert inventory.find_omitted_slots(parse_act("food[Thai]")) == ["name"]
    assert (
        not inventory.find_omitted_slots(parse_act("name[Bo]"))
        and not inventory.find_undetectable_slots()
    )
    assert inventory.request(parse_act("name[None]")).values() == {"{name}": ["None"]}


def test_stored_keys_are_those_of_format_1(inventory):
    stored = msgspec.to_builtins(inventory)
    assert (
        " ".join(stored)
        == "types slots paraphrased grammar features cues lengths switches constant"
    )
    assert " ".join(stored["grammar"]) == "english endings"
    assert (
        " ".join(stored["cues"]["dogs"]) == "anchors values weights reliable unmarked most_mentions"
    )
    del stored["switches"], stored["constant"]  # the first files of this format lack them
    loaded = msgspec.convert(stored, Inventory)
    assert (loaded.boolean_slots, loaded.required_slots) == ([], {})


def test_used_inventory_can_be_pickled_copied_and_shared_by_threads(inventory):
    def count_errors(inventory):
        act = inventory.request(parse_act("dogs[no]")).act
        texts = [
            f"pub {number} . it allows dogs".split() for number in range(1500)
        ]  # over the cache size
        return {find_slot_errors(act, text, inventory.classifiers).total for text in texts}

    assert count_errors(inventory) == {2}
    copies = [pickle.loads(pickle.dumps(inventory)), copy.deepcopy(inventory)]
    assert copies == [inventory, inventory]
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(count_errors, [*copies, inventory, inventory])) == [{2}] * 4


@given(st.text(st.characters() | st.sampled_from("{}'-\u0301\u0600\u200b\x85 ")))
def test_any_accepted_value_is_copied_into_text(inventory, value):
    try:
        act = parse_act({"name": value})
    except ValueError:
        return
    for placeholder, values in inventory.request(act).values().items():
        tokens = lexicalize_tokens(
            ["a", placeholder, "."], {placeholder: values}, inventory.grammar
        )
        assert act.slots[0].value in Tokenizer().join(list(filter(None, tokens)))
