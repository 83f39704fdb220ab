import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_topiccells.text.acts import (
    Act,
    Slot,
    assign_entities,
    get_special_value,
    is_act,
    parse_act,
)

AROMI = Act("inform", (Slot("name", "Café Aromi"), Slot("kids", "yes")))


@pytest.mark.parametrize(
    "source",
    [
        "inform(name='Café Aromi';kids=yes)",
        'inform(name="Café Aromi", kids="yes")',
        "  inform( name = Café  Aromi ; kids = yes; )\n",
        "inform(name=Cafe\u0301 Aromi, kids=yes)",
        "inform(name='Café Aromi;kids=yes)",
        "inform(name=Café Aromi';kids=yes)",
        "inform(name=“Café Aromi”；kids=‘yes’)",
        "name=Café Aromi | kids=yes",
        "name=Café Aromi; kids=yes",
        "name[Café Aromi], kids[yes]",
        "inform(name[Café Aromi], kids[yes])",
        '{"name": "Café Aromi", "kids": true}',
        "{'name': 'Café Aromi', 'kids': True}",
        {"act": "inform", "name": "Café Aromi", "kids": np.True_},
        {"name": "Café Aromi", "kids": "yes", "food": None, "area": "", "near": float("nan")},
        [("name", "Café Aromi"), ("kids", True)],
    ],
)
def test_all_input_formats_parse_to_same_act(source):
    assert parse_act(source) == AROMI


@pytest.mark.parametrize(
    "source, value",
    [
        ("inform(name=Smiths')", "Smiths'"),
        ("inform(name='Tom's diner')", "Tom's diner"),
        ("inform(name='a;b=c')", "a;b=c"),
        ("inform(name=Eat, Drink (and more))", "Eat, Drink (and more)"),
        ("name[Bar [1], upstairs]", "Bar [1], upstairs"),
        ("inform(name=Dunkin')", "Dunkin'"),
        ("inform(name='t Hoekje)", "'t Hoekje"),
        ("inform(name=5')", "5'"),
        ("inform(name=a.org/?b=c)", "a.org/?b=c"),
        ('{"name": 10.50}', "10.50"),
        ({"name": np.float64(1998)}, "1998"),
        ({"name": 0}, "0"),
        ("?request(name)", "?"),
    ],
)
def test_punctuation_inside_value_is_preserved(source, value):
    assert parse_act(source).slots == (Slot("name", value),)


WORDS = st.text("abcé字 &.-£1", min_size=1).map(lambda text: " ".join(text.split())).filter(bool)


@given(st.lists(st.tuples(st.sampled_from(["name", "eat type"]), WORDS), min_size=1, max_size=5))
def test_slot_order_and_duplicates_are_preserved(pairs):
    assigned = "inform(" + ";".join(f"{name}='{value}'" for name, value in pairs) + ")"
    bracketed = ", ".join(f"{name}[{value}]" for name, value in pairs)
    for source in (pairs, assigned, bracketed, json.dumps(pairs)):
        assert list(parse_act(source).slots) == pairs


@pytest.mark.parametrize(
    "source, message",
    [
        ("", "neither an act type nor slots"),
        ({}, "neither an act type nor slots"),
        ("just some words", "cannot read"),
        ("name[Aromi], food[Thai", r"cannot read 'food\[Thai'"),
        ("inform(name=Aromi; food=Thai", "cannot read"),
        ("inform(name=A) request(area)", "further slots"),
        ("name=A food=b", "further slots"),
        ("inform(name='A; food='b')", "further slots"),
        ('{"name": ', "as a record"),
        (7, "not an act"),
        ({"name": {"first": "A"}}, "value of 'name'"),
        ({"": "Aromi"}, "no slot name"),
        ({"name": "x" * 301}, "300 characters"),
        ({"name": list(range(51))}, "50 slots"),
        ("inform(" + "a=b;" * 10_000 + ")", "20000 characters"),
    ],
)
def test_invalid_input_error_names_cause(source, message):
    with pytest.raises(ValueError, match=message):
        parse_act(source)


def test_special_value_spellings_are_normalized():
    spellings = ["TRUE", "false", "dont_care", "Don't care", "none", "nothing"]
    expected = ["yes", "no", "dontcare", "dontcare", "none", None]
    assert list(map(get_special_value, spellings)) == expected


def test_is_act_distinguishes_acts_from_topics():
    assert all(map(is_act, ["bye()", "?request(area)", "name[A]", {"name": "A"}]))
    assert not any(map(is_act, ["dog park", ["dog", "park"], "bank (river)", "春 风"]))


def test_alternative_values_are_not_assigned_to_entities():
    assert assign_entities(parse_act("?select(food=a; food=b)")) == ("", [None, None])
    assert assign_entities(parse_act("inform(name=A; food=a; food=b)")) == ("", [None] * 3)
    comparison = parse_act("compare(name=A; kids=no; name=B; dogs=no)")
    assert assign_entities(comparison)[1] == [0, 0, 1, 1]


def test_repr_that_validation_split_hashes_is_stable():
    expected = "Act(type='inform', slots=(Slot(name='name', value='A'),))"
    assert repr(parse_act("name[A]")) == expected
