"""Missing, added and wrong slots in E2E texts, by fixed patterns that no generator ever sees.

The data set's three scales for price, and its two for rating, name the same levels: people wrote
"cheap" for "less than £20" and "highly rated" for "5 out of 5". So values are compared by level.
"""

import re
from collections import Counter

from keras_topiccells.text.acts import normalize_key, parse_act

_KIDS = r"(?:family|families|kids?|child|children)"
_NOT = r"(?:\bnot|\bnon|n't|\bno)"
_RATED = r"(?:customer |customer service |consumer )?(?:rat(?:ed|ings?)|reviews?|reviewed)"
_PRICED = r"(?:price[ds]?|pricing|cost)"


def _create_rating_pattern(words, stars):
    return (
        rf"\b(?:{words}) {_RATED}|{_RATED} (?:is |of |as |are |it )?(?:{words})\b(?! {_PRICED})"
        rf"|\b(?:{stars}) (?:out of (?:5|five)|stars?)|\b(?:{words}) customer satisfaction"
    )


def _create_price_pattern(words):
    return (
        rf"\b(?:{words}) {_PRICED}|{_PRICED} (?:range )?(?:is |are |of )?(?:{words})\b(?! {_RATED})"
    )


# For each slot, in matching order: the values that a pattern realizes, and the pattern.
PATTERNS = {
    "customerrating": {
        ("low", "1 out of 5"): _create_rating_pattern("low|lowly|poor|poorly", "1|one"),
        ("average", "3 out of 5"): _create_rating_pattern(
            "average|averagely|moderate|moderately", "3|three"
        ),
        ("high", "5 out of 5"): _create_rating_pattern("high|highly|excellent|great", "5|five"),
    },
    "pricerange": {
        ("cheap", "less than £20"): _create_price_pattern("low")
        + r"|cheap|inexpensive|(?:less than|under|below) (?:£ ?20|20|twenty)",
        ("moderate", "£20-25"): _create_price_pattern(
            "moderate|moderately|average|mid|medium|reasonably"
        )
        + r"|20 (?:to |and )?£?25|mid range",
        ("high", "more than £30"): _create_price_pattern("high|higher|highly|above average")
        + r"|expensive|(?:more than|over|above) (?:£ ?30|30|thirty)",
    },
    "familyfriendly": {
        (
            "no",
        ): rf"{_NOT} (?:(?:a|an|very|considered|allow|welcome|for|good|suitable|friendly|to) )*"
        rf"{_KIDS}|{_KIDS} (?:are not|aren't)|adults?\b",
        ("yes",): rf"\b{_KIDS}\b",
    },
    "area": {("riverside",): "river", ("city centre",): "city cent|cent(?:re|er) of"},
    "food": {
        (food,): rf"\b{food}"
        for food in ("chinese", "english", "fast food", "french", "indian", "italian", "japanese")
    },
    # "Restaurant" is also the ordinary word for any of these places, so it is never added or wrong.
    "eattype": {("coffee shop",): "coffee", ("pub",): r"\bpub\b", ("restaurant",): "restaurant"},
}


def find_slot_errors(act, text):
    """Return the slot errors of one text, each as "missing", "added" or "wrong"."""
    expected = {normalize_key(name): value.lower() for name, value in parse_act(act).slots}
    text, errors = text.lower(), {}
    for slot in sorted(expected.keys() - PATTERNS.keys(), key=lambda slot: -len(expected[slot])):
        if expected[slot] not in text:
            errors[slot] = "missing"
        text = text.replace(
            expected[slot], "_"
        )  # "Raja Indian Cuisine" does not realize the food slot
    text = " ".join(text.replace("-", " ").split())
    for slot, patterns in PATTERNS.items():
        matches = []
        for values, pattern in patterns.items():
            text, count = re.subn(pattern, "_", text)
            if count and (values != ("restaurant",) or expected.get(slot) == "restaurant"):
                matches.append(expected.get(slot) in values)
        if slot not in expected and matches:
            errors[slot] = "added"
        elif slot in expected and not (matches and all(matches)):
            errors[slot] = "wrong" if matches else "missing"
    return errors


def compute_slot_error_rates(acts, texts):
    """Return the count of each kind of error as a fraction of all input slots."""
    counts = Counter(
        kind for act, text in zip(acts, texts) for kind in find_slot_errors(act, text).values()
    )
    slot_count = sum(len(parse_act(act).slots) for act in acts)
    return {kind: counts[kind] / slot_count for kind in ("missing", "added", "wrong")}
