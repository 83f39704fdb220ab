"""Training an `ActGenerator`."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import msgspec
import numpy as np
import tensorflow as tf

from keras_topiccells.functional.penalties import compute_semantic_cost
from keras_topiccells.functional.recurrence import Step
from keras_topiccells.models.acts.generator import ActGenerator
from keras_topiccells.models.acts.network import ActNetwork
from keras_topiccells.models.acts.settings import ActArchitecture, ActSettings
from keras_topiccells.models.corpus import Pair
from keras_topiccells.models.network import Example
from keras_topiccells.text.acts import Act, Slot
from keras_topiccells.text.delexicalization import format_placeholder
from keras_topiccells.text.inventory import Inventory, align
from keras_topiccells.text.learning.tokenizer import learn_tokenizer
from keras_topiccells.text.tokens import PAD, Tokenizer, Vocabulary
from keras_topiccells.training.losses import sum_token_losses
from keras_topiccells.training.model import TrainableModel
from keras_topiccells.training.options import Schedule
from keras_topiccells.training.trainer import Trainer

_MAX_COPY_EXAMPLES = 3000  # extra examples in which paraphrased values are copied
_MIN_TYPE_FRACTION, _MAX_REPEATS = 0.03, 6  # of the examples; a rarer act type is upsampled
_MAX_CASE_TEXTS = 5000  # to learn letter case from
_MIN_STEPS = 400
_LEARNING_RATE = 0.01
_TOTAL_DECAY = 7.0  # learning rate * weight decay * steps, so that short runs decay as much
_MAX_WEIGHT_DECAY = 0.5  # with more, a model of little data omits slots
_FEATURE = re.compile(r"(?:\{(.*)\}|(.*?)=(.*?))(?: #(\d+))?", re.DOTALL)  # in the action vector
_MAX_SAMPLED_SLOTS, _COMPARISON_FRACTION = 7, 0.25


class ActModel(TrainableModel):
    """Cross-entropy, and the paper's semantic cost as the penalty."""

    def call(
        self, batch: dict[str, tf.Tensor], training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        network = cast(ActNetwork, self.create_network(training))
        losses, penalties = self._compute_costs(network, "forward", batch, training)
        if network.settings.architecture.backward and training:  # logged as a penalty
            penalties += sum(
                self._compute_costs(network, "backward", _reverse_batch(batch), training)
            )
        return losses, penalties

    def _compute_costs(
        self, network: ActNetwork, direction: str, batch: dict[str, tf.Tensor], training: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        recurrence = network.create_recurrence(batch["action"], direction)

        def run_step(*arguments: Any) -> Step:
            output, carry, traces = recurrence.step(*arguments)
            return Step(output, carry, {"spent": traces["spent"]})  # the loop stores each trace

        xp, mask, x = network.xp, batch["targets"] != PAD, network.embed_tokens(batch["inputs"])
        h, traces = self.unroll_recurrence(
            replace(recurrence, step=run_step), x, mask, training, return_traces=True
        )
        indices = xp.flatnonzero(tf.reshape(mask, [-1]))
        h = network.apply_dropout(tf.gather(tf.reshape(h, [-1, h.shape[2]]), indices))
        losses = sum_token_losses(network.compute_logits(h, direction), batch["targets"], indices)
        final_action = batch["action"] - tf.reduce_sum(traces["spent"], axis=1)
        gated = final_action[:, -network.settings.gated_size :]
        return losses, compute_semantic_cost(xp, gated, traces["spent"], mask, per_feature=True)


def _reverse_batch(batch: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Reverse each text between its start and end tokens."""
    lengths = tf.math.count_nonzero(batch["targets"], axis=1) - 1
    start, words = batch["inputs"][:, :1], batch["inputs"][:, 1:]
    return {
        "inputs": tf.concat([start, tf.reverse_sequence(words, lengths, 1, 0)], 1),
        "targets": tf.reverse_sequence(batch["targets"], lengths, 1, 0),
        "action": batch["action"],
    }


class ActTrainer(Trainer[ActGenerator]):
    model_class = ActModel

    @staticmethod
    def create_settings(
        pairs: Sequence[Pair[Act]],
        tokenizer: Tokenizer,
        units: int = 128,
        layers: int = 1,
        embedding_size: int = 64,
        dropout: float = 0.25,
        backward: bool = False,
    ) -> tuple[Tokenizer, Vocabulary, ActSettings]:
        architecture = ActArchitecture(units, layers, embedding_size, dropout, bool(backward))
        examples = align(pairs, tokenizer.split)
        inventory = Inventory.learn(examples)
        for slot in inventory.find_undetectable_slots():
            warnings.warn(
                f"The values of {slot!r} were not found in the texts, so an input that has this "
                "slot will mostly list it as missing. Write the values as the texts do, or leave "
                "the slot out.",
                stacklevel=4,
            )
        texts = [inventory.delexicalize_example(example).tokens for example in examples]
        token_count = sum(map(len, texts))
        min_count = 1 + (token_count > 20_000) + min(token_count // 100_000, 8)
        placeholders = map(format_placeholder, inventory.slots)
        return (
            _relearn_case(tokenizer, pairs[:: 1 + len(pairs) // _MAX_CASE_TEXTS], inventory),
            Vocabulary.from_corpus(texts, min_count, reserved=placeholders),
            ActSettings(architecture, inventory, max(map(len, texts))),
        )

    def get_strata(self, condition: Act) -> list[str]:
        return self.generator.inventory.request(condition).act.list_labels()

    def augment_pairs(self, pairs: Sequence[Pair[Act]], rng: np.random.Generator) -> list[Example]:
        inventory, examples = self.generator.inventory, []
        for aligned in align(pairs, self.generator.tokenizer.split):
            examples.append(inventory.delexicalize_example(aligned))
            is_drawn = rng.random() * len(pairs) < _MAX_COPY_EXAMPLES
            if is_drawn and (indices := inventory.find_copyable_indices(aligned)):
                examples.append(
                    inventory.delexicalize_example(
                        aligned, rng.choice(indices, len(indices)).tolist()
                    )
                )
        # As in the paper, rare act types are upsampled, or they are realized like the common ones.
        counts = Counter(example.act.type for example in examples)
        ratios = [_MIN_TYPE_FRACTION * len(examples) / counts[each.act.type] for each in examples]
        repeats = np.clip(np.round(ratios), 1, _MAX_REPEATS).astype(int)
        encoded = map(self.generator.encode_example, examples)
        return [example for example, count in zip(encoded, repeats) for _ in range(count)]

    def create_schedule(self, examples: Sequence[Example]) -> Schedule:
        count = len(examples)
        batch_size = 16 if count < 1000 else 32 if count < 20_000 else 64
        epochs = min(12, round(15 * (3000 / count) ** 0.3))  # 5 for 100,000 examples
        if self.generator.history.epochs:
            return Schedule(epochs, batch_size, _LEARNING_RATE / 5, burn_in=0.5)
        batch_count = math.ceil(count / batch_size)
        epochs = max(epochs, math.ceil(_MIN_STEPS / batch_count))
        decay = min(_TOTAL_DECAY / (_LEARNING_RATE * epochs * batch_count), _MAX_WEIGHT_DECAY)
        return Schedule(epochs, batch_size, _LEARNING_RATE, weight_decay=decay, burn_in=0.75)

    def sample_conditions(self, count: int, rng: np.random.Generator) -> list[Act]:
        inventory = self.generator.inventory
        values: dict[tuple[int, str], list[str]] = {}  # by entity number and slot
        for match in filter(None, map(_FEATURE.fullmatch, inventory.features)):
            copied_slot, slot, value, entity = match.groups("")
            if value != "*":
                key = int(entity or 1), copied_slot or slot
                values.setdefault(key, []).append(value or f"value{len(values)}")
        slot_names, acts = sorted({name for _, name in values}), []
        for act_type in rng.choice(list(inventory.types), count).tolist():
            optional = rng.permutation(slot_names)[: rng.integers(_MAX_SAMPLED_SLOTS)].tolist()
            names = dict.fromkeys([*inventory.required_slots.get(act_type, ()), *optional])
            slots = [
                Slot(name, str(rng.choice(values[entity, name])))
                for entity in ((1, 2) if rng.random() < _COMPARISON_FRACTION else (1,))
                for name in names
                if (entity, name) in values
            ]
            acts.append(Act(act_type, tuple(slots)))
        return acts


def _relearn_case(
    tokenizer: Tokenizer, pairs: Sequence[Pair[Act]], inventory: Inventory
) -> Tokenizer:
    """Learn letter case without the copied values, or "The Mill" would capitalize every "the"."""
    texts = []
    for act, text in pairs:
        for slot in sorted(act.slots, key=lambda slot: -len(slot.value)):
            if slot.value != slot.value.lower() and inventory.is_copied(slot):
                text = re.sub(rf"\b{re.escape(slot.value)}\b", "Xx", text, flags=re.IGNORECASE)
        texts.append(text)
    if texts == [text for _, text in pairs]:
        return tokenizer
    relearned = learn_tokenizer(texts)
    return msgspec.structs.replace(
        tokenizer, spellings=relearned.spellings, pair_spellings=relearned.pair_spellings
    )
