"""The slot error rate."""

from collections.abc import Callable, Sequence

from keras_topiccells.text.acts import get_special_value, parse_act
from keras_topiccells.text.inventory import Inventory, align
from keras_topiccells.text.slot_errors import find_slot_errors
from keras_topiccells.text.tokens import compile_pattern, tokenize_text

# Applied in this order.
_NUMBER_REWRITES = {
    r"(?<=^|[\s(\-−–\p{Sc}])\.(?=\d)": "0.",  # a leading decimal point
    # A minus sign, but not a hyphen after a word of a spaced script ("F-3") or a range ("5%-9%").
    r"(?V1)(?<![\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}]]|\d[^\s,;:(]? ?|[-)\]])"
    r"[-−–－](\p{Sc}?)(?=\d)": r"\1_",
    r"(?<=\d) ?(?=[¼-¾⅐-⅞])": "_",  # a mixed fraction
}


def slot_error(
    acts: Sequence[object],
    texts: Sequence[str],
    inventory: Inventory | None = None,
    split: Callable[[str], list[str]] = tokenize_text,
) -> float:
    """Return the number of missing, repeated and misattributed slots over the number of all.

    Args:
        inventory: a generator's inventory, whose slot classifiers then check paraphrased and
            yes/no values too. Without it, each value must occur verbatim, and special values such
            as yes and no are not counted.
        split: tokenizes a text.

    >>> slot_error(["name[Aromi], food[Thai]"], ["Aromi is a pub."])
    0.5
    """
    if isinstance(acts, str) or len(acts) != len(texts) or not len(texts):
        raise ValueError(
            "`acts` and `texts` must be lists with one entry for each input, and at least one; "
            f"got {len(acts)} and {len(texts)}."
        )
    checker, error_count, slot_count = inventory or Inventory(), 0, 0
    for example in align(zip(map(parse_act, acts), texts), lambda text: split(_join_numbers(text))):
        act, tokens, absent_count, misplaced = checker.delexicalize_example(example)
        missing, added_count = find_slot_errors(act, tokens, checker.classifiers)
        error_count += absent_count + len({*missing, *misplaced}) + added_count
        slot_count += sum(bool(inventory) or not get_special_value(v) for _, v in example.act.slots)
    return error_count / max(slot_count, 1)


def _join_numbers(text: str) -> str:
    """Rewrite numbers so that tokenization does not separate a sign, a point or a fraction.

    >>> tokenize_text(_join_numbers("-3, .5, 2½, 20-25"))
    ['_3', ',', '0.5', ',', '2_', '½', ',', '20', '-', '25']
    """
    for pattern, replacement in _NUMBER_REWRITES.items():
        text = compile_pattern(pattern).sub(replacement, text)
    return text
