"""An exact reimplementation of the RNNLG benchmark's scoring protocol (Wen et al. 2015, 2016).

It differs from standard BLEU: each output of an act is a hypothesis, and its references are the
texts of all acts with the same slots, relexicalized with this act's values.
"""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import permutations
from typing import NamedTuple

from keras_topiccells import checks
from keras_topiccells.text import datasets
from keras_topiccells.text.acts import REQUESTED, Act, get_special_value, normalize_key, parse_act
from keras_topiccells.text.files import read_json, read_text
from keras_topiccells.text.tokens import list_ngrams

_NGRAM_SIZES = range(1, 5)
_EPSILON = 1e-7
_VALUE_MASK = "\0"  # replaces a value while the rest of a text is normalized


class Scores(NamedTuple):
    """BLEU and slot error rates, from 0 to 1. Both rates are relative to all slots."""

    bleu: float
    slot_error: float
    categorical_error: float


class RNNLGBenchmark:
    """One split of one RNNLG domain, with its scoring protocol.

    Args:
        folder: the data directory, as in `dataset_path`. Without it, the data is downloaded.

    Attributes:
        acts: the input of each row, duplicates included.
        texts, handcrafted: each row's human-written sentence, and that of the rule-based baseline.
        keywords: for each yes/no slot, the words by which the protocol detects it.
    """

    def __init__(
        self, domain: str, split: str = "test", folder: str | os.PathLike | None = None
    ) -> None:
        self.domain = checks.check_choice("domain", domain, datasets.RNNLG_DOMAINS)
        rows = read_json(datasets.dataset_path(domain, split, folder))
        self.acts, self.texts, self.handcrafted = map(list, zip(*rows))
        detection = read_json(datasets.fetch_rnnlg_table("detect.pair", folder))
        self._placeholders, self.keywords = detection["general"], detection["binary"]
        self._features = set(
            read_text(datasets.fetch_rnnlg_table("feat_template.txt", folder)).split()
        )
        self._rewrites = [
            line.split("\t")
            for line in read_text(datasets.fetch_rnnlg_table("mapping.pair", folder)).splitlines()
        ]
        self._parsed_acts = list(map(parse_act, self.acts))

    def normalize_text(self, text: str) -> str:
        """Return `text` in the protocol's form, in which `Children` is `child -s`."""
        text = re.sub(r" [.?!]$", "", text).lower().strip()
        text = re.sub(r"\(?(\d{3})\)?[-.\s]?(\d{3})[-.\s]?(\d{4})", r"\1\2\3", text)
        text = re.sub(r'[":<>@]', "", text.replace(";", ",").replace("/", " and "))
        text = re.sub(r"(?<!\d)[?.,!]|[?.,!](?!\d)", r" \g<0> ", text.replace(" - ", ""))
        text = " " + " ".join(re.sub(r"(?<!\S)'|'(?!\S)", "", text).split()) + " "
        for old, new in self._rewrites:
            text = text.replace(f" {old} ", f" {new} ")
        text = " ".join(text.replace("'s", " 's").split())
        return re.sub(r"(?<!\S)\d+(?: \d+)+(?!\S)", lambda match: match[0].replace(" ", ""), text)

    def _normalize_output(self, text: str, act: Act) -> str:
        """Normalize all but the values of `act`, which the protocol inserts unchanged."""
        values = sorted((re.escape(value) for _, value in _list_values(act)), key=len, reverse=True)
        parts = re.split(rf"(?<!\w)({'|'.join(values)})(?!\w)", text) if values else [text]
        parts[::2] = self.normalize_text(_VALUE_MASK.join(parts[::2])).split(_VALUE_MASK)
        return "".join(parts)

    def build_references(self, texts: Sequence[str]) -> list[list[str]]:
        """For each row, return the `texts` of all rows with the same slots, with its own values."""
        templates = defaultdict(list)
        for act, text in zip(self._parsed_acts, texts):
            templates[_compute_signature(act)].append(
                _delexicalize_text(self.normalize_text(text), act)
            )
        return [
            [
                self._lexicalize_text(template, act)
                for template in templates[_compute_signature(act)]
            ]
            for act in self._parsed_acts
        ]

    def _lexicalize_text(self, text: str, act: Act) -> str:
        for placeholder, value in sorted(_list_values(act), key=lambda pair: -len(pair[0])):
            text = text.replace(placeholder, value, 1)
        return text.replace("SLOT_TYPE", self.domain)

    def score(self, outputs: Sequence[Sequence[str]], normalise: bool = True) -> Scores:
        """Score the outputs of each row. The published results use five outputs for each.

        Args:
            normalise: False for texts that are already in the protocol's form.
        """
        if len(outputs) != len(self.acts) or any(isinstance(each, str) for each in outputs):
            raise ValueError(
                f"`outputs` must hold a list of texts for each of {len(self.acts)} acts."
            )
        if normalise:
            outputs = [
                [self._normalize_output(text, act) for text in texts]
                for act, texts in zip(self._parsed_acts, outputs)
            ]
        counts = [
            self._count_errors(act, text)
            for act, texts in zip(self._parsed_acts, outputs)
            if act.type not in ("?select", "suggest")  # the protocol skips these
            for text in texts
        ]
        slot_count, categorical, binary = map(sum, zip((0, 0, 0), *counts))
        return Scores(
            bleu=_compute_bleu(outputs, self.build_references(self.texts)),
            slot_error=(categorical + binary) / max(slot_count, 1),
            categorical_error=categorical / max(slot_count, 1),
        )

    def _count_errors(self, act: Act, text: str) -> tuple[int, int, int]:
        """Return the number of slots, of categorical errors and of yes/no errors."""
        pairs = [p for p in _compute_signature(act)[1] if "sv.{}.{}".format(*p) in self._features]
        copied = Counter(slot for slot, value in pairs if value.startswith("_"))
        special = Counter(
            s for s, value in pairs if get_special_value(value) not in (None, REQUESTED)
        )
        tokens = Counter(_delexicalize_text(text, act).split())
        return (
            sum(copied[s] for s in self._placeholders) + sum(special[s] for s in self.keywords),
            sum(abs(copied[slot] - tokens[token]) for slot, token in self._placeholders.items()),
            sum(
                abs(special[slot] - sum(tokens[word] for word in words))
                for slot, words in self.keywords.items()
            ),
        )


def _list_values(act: Act) -> list[tuple[str, str]]:
    """Return the placeholder and the value of each slot whose value is not special."""
    return [
        (f"SLOT_{normalize_key(name).upper()}", value)
        for name, value in act.slots
        if not get_special_value(value)
    ]


def _compute_signature(act: Act) -> tuple[str, tuple[tuple[str, str], ...]]:
    """Return the type and the slots of `act`, with each value replaced by its ordinal."""
    counts, pairs = Counter[str](), []
    for key, value in ((normalize_key(name), value) for name, value in act.slots):
        counts[key] += not get_special_value(value)
        pairs.append((key, get_special_value(value) or f"_{counts[key]}"))
    return act.type, tuple(sorted(pairs))


def _delexicalize_text(text: str, act: Act) -> str:
    for placeholder, value in sorted(_list_values(act), key=lambda pair: -len(pair[1])):
        orders = list(permutations(re.split(" and | or ", value)))
        variants = (separator.join(order) for separator in (" and ", " or ") for order in orders)
        if match := next((variant for variant in variants if variant in text), None):
            text = f" {text} ".replace(f" {match} ", f" {placeholder} ", 1)[1:-1]
    return text


def _count_ngrams(tokens: Sequence[str]) -> Counter[tuple[str, ...]]:
    return Counter(ngram for n in _NGRAM_SIZES for ngram in list_ngrams(tokens, n))


def _compute_bleu(outputs: Iterable[Sequence[str]], references: Iterable[Sequence[str]]) -> float:
    clipped, total, length, reference_length = Counter[int](), Counter[int](), 0, 0
    for texts, reference_texts in zip(outputs, references):
        sentences = [text.split() for text in dict.fromkeys(reference_texts)]
        max_counts: Counter[tuple[str, ...]] = Counter()
        for sentence in sentences:
            max_counts |= _count_ngrams(sentence)
        for tokens in map(str.split, texts):
            length += len(tokens)
            reference_length += min(map(len, sentences), key=lambda n: abs(n - len(tokens)))
            for ngram, count in _count_ngrams(tokens).items():
                total[len(ngram)] += count
                clipped[len(ngram)] += min(count, max_counts[ngram])
    precisions = (clipped[n] / (total[n] + _EPSILON) + _EPSILON for n in _NGRAM_SIZES)
    brevity_penalty = min(1.0, math.exp(1 - reference_length / length)) if length else 0.0
    return brevity_penalty * math.prod(precisions) ** 0.25
