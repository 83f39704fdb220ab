"""The generator from dialogue acts and records to text."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

from keras_topiccells import metrics
from keras_topiccells.models.acts.generation import ActGeneration
from keras_topiccells.models.acts.network import ActNetwork
from keras_topiccells.models.acts.settings import ActSettings
from keras_topiccells.models.corpus import Pair
from keras_topiccells.models.generator import Generator
from keras_topiccells.models.network import Example
from keras_topiccells.models.options import MAX_OUTPUT_TOKENS
from keras_topiccells.models.results import Output
from keras_topiccells.models.search import Search
from keras_topiccells.text.acts import MAX_SLOTS, Act, parse_act
from keras_topiccells.text.inventory import DelexicalizedExample, Inventory, align
from keras_topiccells.text.slot_errors import find_slot_errors


class ActGenerator(Generator[Act, ActSettings]):
    """Realizes a dialogue act or a record as text, by SC-LSTM (Wen et al. 2015).

    The model options of `train` are `units`, `layers`, `embedding_size`, `dropout` and `backward`.
    """

    kind, settings_class, network_class = "acts", ActSettings, ActNetwork
    trainer_name = "keras_topiccells.training.acts:ActTrainer"
    network: ActNetwork
    parse_input = staticmethod(parse_act)

    @property
    def inventory(self) -> Inventory:
        """The act types and slots of the training data, and which values are copied."""
        return self.settings.inventory

    def parse_supported_input(self, value: object) -> Act:
        act = parse_act(value)
        self.inventory.check_act(act)
        return act

    def encode_pairs(self, pairs: Sequence[Pair[Act]]) -> list[Example]:
        examples = map(self.inventory.delexicalize_example, align(pairs, self.tokenizer.split))
        return list(map(self.encode_example, examples))

    def encode_example(self, example: DelexicalizedExample) -> Example:
        """References omit, add and repeat slots, so the action vector holds the realized ones."""
        act, tokens, absent_count, _ = example
        errors = find_slot_errors(act, tokens, self.inventory.classifiers, is_reference=True)
        realized = tuple(
            pair for pair in act.pairs if pair.has_entity or pair not in errors.missing
        )
        action = self.inventory.make_action_vector(
            act._replace(pairs=realized), is_noisy=absent_count + errors.total > 0
        )
        return Example(self.vocabulary.encode(tokens), {"action": action})

    def get_default_options(self) -> dict[str, Any]:
        max_length = max(math.ceil(1.25 * self.settings.max_text_length), MAX_SLOTS + 10)
        return {"max_length": min(max_length, MAX_OUTPUT_TOKENS)}

    def generate_outputs(self, conditions: Sequence[Act], search: Search) -> list[list[Output]]:
        omissions = (", ".join(self.inventory.find_omitted_slots(act)) for act in conditions)
        for slot_names in filter(None, dict.fromkeys(omissions)):
            warnings.warn(
                f"An input lacks {slot_names}, which training always had, so its text may be "
                "broken or wrong. Fill that in, or train on rows without it too.",
                stacklevel=3,
            )
        return ActGeneration(self.network, self.inventory, search).generate_outputs(conditions)

    def compute_metrics(
        self, conditions: Sequence[Act], outputs: Sequence[Output], usable_fraction: float
    ) -> dict[str, float]:
        # Tokens keep suffixes such as `-s` apart, as in the slot classifiers' training texts.
        texts = [" ".join(output.tokens) for output in outputs]
        error = metrics.slot_error(conditions, texts, self.inventory, self.tokenizer.split)
        return {"slot_error": usable_fraction * error + (1 - usable_fraction)}
