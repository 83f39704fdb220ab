import random

import msgspec
import pytest

from keras_topiccells.text.acts import parse_act
from keras_topiccells.text.inventory import Inventory, align
from keras_topiccells.text.tokens import tokenize_text

KIDS = ["does not allow children", "welcomes children"]


def make_examples(get_private_value, row_count=120):
    rng, pairs = random.Random(0), []
    for index in range(row_count):
        kids = rng.randrange(2)
        record = {"name": f"Inn{index}", "kids": kids, "owner": get_private_value(index, rng)}
        text = f"Inn{index} {rng.choice(['now', 'still', 'always'])} {KIDS[kids]}."
        pairs.append((parse_act(record), text))
    return align(pairs, tokenize_text)


@pytest.mark.parametrize("repetitions", [1, 4])
@pytest.mark.parametrize(
    "get_private_value",
    [
        lambda index, rng: f"secret{index}@example.com",
        lambda index, rng: f"inn{index}@secret.example",
        lambda index, rng: f"secret{index}" if index % 3 else None,
        lambda index, rng: f"secret{rng.randrange(10)}",
        lambda index, rng: f"secret{index % 2}",
        lambda index, rng: "secret",
    ],
    ids=["unique", "derived", "sparse", "categorical", "binary", "constant"],
)
def test_values_of_an_unexpressed_slot_are_not_stored(get_private_value, repetitions):
    examples = make_examples(get_private_value) * repetitions
    stored = msgspec.json.encode(Inventory.learn(examples))
    assert b"secret" not in stored
    inventory = msgspec.json.decode(stored, type=Inventory)
    assert inventory.paraphrased["kids"] == ["0", "1"]
    assert inventory.find_undetectable_slots() == ["owner"]
    assert not any(inventory.delexicalize_example(example).absent_count for example in examples)
    inventory.check_act(act := parse_act("name[Bo], kids[1], owner[new]"))
    assert inventory.request(act).unsupported_slots == [("owner", "new")]
    assert not inventory.find_omitted_slots(parse_act("name[Bo], kids[1]"))


def test_one_copied_value_does_not_store_the_others():
    examples = make_examples(lambda index, rng: f"secret{index}", row_count=3000)
    examples += align([(parse_act("name[Bo], owner[Ann]"), "Ann runs Bo.")], tokenize_text)
    assert b"secret" not in msgspec.json.encode(Inventory.learn(examples))


def test_reworded_values_are_paraphrased_even_if_each_occurs_once():
    pairs = [(parse_act({"size": f"{n}-{n + 50}"}), f"From {n} to {n + 50}.") for n in range(20)]
    assert len(Inventory.learn(align(pairs, tokenize_text)).paraphrased["size"]) == 20
