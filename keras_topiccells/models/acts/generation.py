"""Over-generating delexicalized texts for acts, reranking them, and filling in the values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keras_topiccells.decoding import Item
from keras_topiccells.models.acts.network import ActNetwork
from keras_topiccells.models.options import MAX_BEAMS
from keras_topiccells.models.results import Output
from keras_topiccells.models.search import Hypothesis, Search, score_sequences
from keras_topiccells.text.acts import Act, Slot
from keras_topiccells.text.delexicalization import (
    COPIED,
    DelexicalizedAct,
    format_placeholder,
    lexicalize_tokens,
)
from keras_topiccells.text.inventory import EncodedAct, Inventory
from keras_topiccells.text.slot_errors import SlotErrors, find_slot_errors
from keras_topiccells.text.tokens import UNKNOWN, list_ngrams

_CANDIDATES_PER_OUTPUT = 6
_RETRY_FACTOR = 4  # widens the search of an act with too few error-free candidates
_MAX_TRIGGER_LENGTH = 2
_TOKEN_REWARD = 0.7  # about the negative log-probability of a likely token
_MAX_REWARDED_LENGTH_RATIO = 1.05
_CONSENSUS_WEIGHT = 4.0
_VOTE_TEMPERATURE = 3.0  # above 1, so that the likeliest candidate does not dominate the vote


class _Candidate(NamedTuple):
    """A delexicalized text. Its `score` includes the backward model's, if there is one."""

    hypothesis: Hypothesis
    tokens: list[str]
    errors: SlotErrors
    score: float

    def list_missing_slots(self, encoded: EncodedAct) -> list[Slot]:
        return [slot for pair in self.errors.missing for slot in encoded.source_slots[pair]]


@dataclass
class ActGeneration:
    """One call of `generate`.

    Lexical constraints make each placeholder appear exactly as often as the act has it. The slot
    classifiers then check the values that a text paraphrases.
    """

    network: ActNetwork
    inventory: Inventory
    search: Search

    def generate_outputs(self, acts: Sequence[Act]) -> list[list[Output]]:
        """Return the outputs for each act, best first."""
        encoded = [self.inventory.request(act, self.search.allows_text) for act in acts]
        pools = self.search.map_distinct(self._collect_candidates, [each.act for each in encoded])
        outputs = list(map(self._lexicalize_pool, encoded, pools))
        retries = {}  # a value that the model failed to paraphrase can still be copied
        for index, pool in enumerate(pools):
            if pool and (slots := pool[0].list_missing_slots(encoded[index])):
                copying = self.inventory.request(acts[index], self.search.allows_text, slots)
                if copying != encoded[index]:
                    retries[index] = copying
        pools = self.search.map_distinct(
            self._collect_candidates, [x.act for x in retries.values()]
        )
        for index, retried in zip(retries, map(self._lexicalize_pool, retries.values(), pools)):
            if retried and len(retried[0].missing) < len(outputs[index][0].missing):
                outputs[index] = retried
        return outputs

    def _collect_candidates(self, acts: Sequence[DelexicalizedAct]) -> list[list[_Candidate]]:
        """Return each act's candidates, best first."""
        options = self.search.options
        count = options.n_best * _CANDIDATES_PER_OUTPUT
        if options.mode == "beam":
            count = options.beam_width if options.n_best == 1 else max(options.beam_width, count)
        pools = self._search_candidates(acts, count, require_triggers=False)
        correct_counts = [sum(not each.errors.total for each in pool) for pool in pools]
        if indices := [i for i, correct in enumerate(correct_counts) if correct < options.n_best]:
            retried = self._search_candidates(
                [acts[i] for i in indices], count * _RETRY_FACTOR, True
            )
            for index, pool in zip(indices, retried):
                pools[index] += pool
        return list(map(self._rerank_pool, acts, pools))

    def _search_candidates(
        self, acts: Sequence[DelexicalizedAct], count: int, require_triggers: bool
    ) -> list[list[_Candidate]]:
        search, count = self.search, min(count, MAX_BEAMS)
        features = {"action": np.stack([self.inventory.make_action_vector(act) for act in acts])}
        constraints = [self._create_constraints(act, require_triggers) for act in acts]
        pools = search.decode_batch(*self.network.create_step(features), constraints, count, count)
        scores = [[each.score for each in pool] for pool in pools]
        if self.network.settings.architecture.backward and search.options.mode == "beam":
            reversed_ids = [[each.ids[::-1] for each in pool] for pool in pools]
            step = self.network.create_step(features, "backward")
            backward = score_sequences(*step, reversed_ids, len(search.vocabulary)).tolist()
            scores = [[(a + b) / 2 for a, b in zip(*rows)] for rows in zip(scores, backward)]

        def check_candidate(
            act: DelexicalizedAct, hypothesis: Hypothesis, score: float
        ) -> _Candidate:
            tokens = search.vocabulary.decode(hypothesis.ids)
            errors = find_slot_errors(act, tokens, self.inventory.classifiers)
            return _Candidate(hypothesis, tokens, errors, score)

        return [
            [check_candidate(act, *each) for each in zip(pool, pool_scores)]
            for act, pool, pool_scores in zip(acts, pools, scores)
        ]

    def _create_constraints(self, act: DelexicalizedAct, require_triggers: bool) -> list[Item]:
        """Fix each placeholder's count, and optionally require a trigger for each other slot.

        A slot that does not fit `max_length` is not required, and so is reported in `missing`.
        """
        search, vocabulary = self.search, self.search.vocabulary
        remaining_length = search.options.max_length - len(search.prefix_ids)
        counts, items, forbidden_ids = act.count_placeholders(), [], []
        for token in map(format_placeholder, self.inventory.slots):
            if count := min(counts[token], remaining_length):
                items.append(Item([vocabulary[token]], count, count))
                remaining_length -= count
            else:
                forbidden_ids.append(vocabulary[token])
        paraphrased = dict.fromkeys(pair.slot for pair in act.pairs if pair.value != COPIED)
        for slot in paraphrased if require_triggers else ():
            triggers = (
                vocabulary.encode(x.split()) for x in self.inventory.classifiers[slot].triggers
            )
            alternatives = [
                ids for ids in triggers if UNKNOWN not in ids and search.allows_ids(ids)
            ]
            if alternatives and remaining_length >= _MAX_TRIGGER_LENGTH:
                items.append(Item(alternatives))
                remaining_length -= _MAX_TRIGGER_LENGTH
        return [*items, Item(forbidden_ids, 0, 0)] if forbidden_ids else items

    def _rerank_pool(self, act: DelexicalizedAct, pool: list[_Candidate]) -> list[_Candidate]:
        """Sort by slot errors, and then by reranking score. Samples otherwise keep their order."""
        if self.search.options.mode == "beam" and pool:
            pool = list({tuple(each.hypothesis.ids): each for each in pool}.values())
            scores = compute_rerank_scores(
                [each.hypothesis.ids for each in pool],
                [each.score for each in pool],
                self.inventory.predict_length(act),
                self.search.options.length_penalty,
            )
            pool = [pool[index] for index in sorted(range(len(pool)), key=lambda i: -scores[i])]
        return sorted(pool, key=lambda each: each.errors.total)

    def _lexicalize_pool(self, encoded: EncodedAct, pool: list[_Candidate]) -> list[Output]:
        """Fill in the act's values, preferring the candidates in which that deletes no token."""
        options, values, complete_count = self.search.options, encoded.values(), 0
        texts: list[tuple[list[str], _Candidate]] = []
        for candidate in pool:
            tokens = lexicalize_tokens(candidate.tokens, values, self.inventory.grammar)
            if options.mode == "sample" or all(tokens != other for other, _ in texts):
                texts.append((tokens, candidate))
                complete_count += "" not in tokens
            if complete_count == options.n_best:
                break
        texts.sort(key=lambda text: (text[1].errors.total, text[0].count("")))
        return [self._create_output(encoded, *text) for text in texts[: options.n_best]]

    def _create_output(
        self, encoded: EncodedAct, tokens: list[str], candidate: _Candidate
    ) -> Output:
        slots = [*encoded.unsupported_slots, *candidate.list_missing_slots(encoded)]
        trace, labels, (_, score, traces) = {}, [], candidate.hypothesis
        if traces:
            columns = self.inventory.make_action_vector(encoded.act).nonzero()[0]
            labels = [self.inventory.labels[column] for column in columns]
            deleted = [index for index, token in enumerate(tokens) if not token]
            trace = {name: np.delete(x[:, columns], deleted, axis=0) for name, x in traces.items()}
        tokens = list(filter(None, tokens))
        text = self.search.tokenizer.join(tokens)
        return Output(text, score, [slot.name for slot in slots], tokens, trace, labels)


def compute_rerank_scores(
    sequences: Sequence[Sequence[int]], scores: Sequence[float], mean_length: float, reward: float
) -> list[float]:
    """Score each candidate for one act, given its log-probability; higher is better.

    ::

        score + 0.7 reward min(length, 1.05 mean_length) + 4 ln(agreement)

    The second term offsets the bias of log-probabilities toward short texts, up to the usual
    length. `agreement` is the mean, over the text's 1- to 4-grams, of the fraction of all
    candidates that have that n-gram, with likelier candidates weighted more.

    >>> sequences = [[4, 5, 6], [4, 5, 7], [8, 9, 7]]
    >>> int(np.argmax(compute_rerank_scores(sequences, [-2.0, -2.0, -1.9], 3, reward=1.0)))
    1
    """
    votes = np.exp((np.array(scores) - max(scores)) / _VOTE_TEMPERATURE)
    ngrams = [[x for n in range(1, 5) for x in list_ngrams(ids, n)] or [()] for ids in sequences]
    fractions: dict[tuple[int, ...], float] = {}
    for candidate_ngrams, vote in zip(ngrams, (votes / votes.sum()).tolist()):
        for ngram in set(candidate_ngrams):
            fractions[ngram] = fractions.get(ngram, 0.0) + vote
    return [
        score
        + _TOKEN_REWARD * reward * min(len(ids), _MAX_REWARDED_LENGTH_RATIO * mean_length)
        + _CONSENSUS_WEIGHT
        * math.log(sum(map(fractions.__getitem__, set(each))) / len(each) + 1e-9)
        for ids, score, each in zip(sequences, scores, ngrams)
    ]
