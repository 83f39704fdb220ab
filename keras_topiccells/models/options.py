"""The options of `generate` and `evaluate`."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from keras_topiccells import checks

MAX_BEAMS = 256
MAX_TEXT_TOKENS = 1000
MAX_OUTPUT_TOKENS = 2 * MAX_TEXT_TOKENS


@dataclass(frozen=True)
class GenerationOptions:
    """Each generator has its own defaults.

    Attributes:
        mode: "beam", "greedy" or "sample". Setting `temperature`, `top_k` or `top_p` implies
            "sample".
        n_best: the number of texts to return for each input.
        length_penalty: beams rank by `score / length ** length_penalty`. Acts are then reranked,
            and it scales their length reward; see `acts.generation.compute_rerank_scores`.
        seed: makes sampling repeatable.
        min_length, max_length: in tokens, without the end token.
        no_repeat_ngram: no n-gram of this size may occur twice; 0 allows any.
        repetition_penalty: above 1, tokens that were already generated become less likely.
        banned: words and phrases that must not appear.
        prefix: the words with which each text starts.
        trace: fill in each output's `trace`.
    """

    mode: str = "beam"
    n_best: int = 1
    beam_width: int = 10
    length_penalty: float = 1.0
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    min_length: int = 1
    max_length: int = 100
    no_repeat_ngram: int = 0
    repetition_penalty: float = 1.0
    banned: Sequence[str] = ()
    prefix: str = ""
    trace: bool = False

    @classmethod
    def from_arguments(cls, defaults: Mapping[str, Any], arguments: Mapping[str, Any]) -> Self:
        """Apply the user's `arguments` over a generator's `defaults`, and validate the result."""
        check_option_names(arguments, cls.__dataclass_fields__)
        provided = {name: value for name, value in arguments.items() if value is not None}
        values = {**defaults, **provided}
        if sampling_names := sorted(provided.keys() & {"temperature", "top_k", "top_p"}):
            if provided.get("mode", "sample") != "sample":
                raise ValueError(
                    f"`{sampling_names[0]}` applies to sampling, but `mode` is "
                    f"{provided['mode']!r}. Leave one of them out."
                )
            values["mode"] = "sample"
        for lower, upper in (("n_best", "beam_width"), ("min_length", "max_length")):
            if isinstance(provided.get(lower), int) and upper not in provided:
                values[upper] = max(values.get(upper, getattr(cls, upper)), provided[lower])
        if isinstance(values.get("banned"), str):
            values["banned"] = [values["banned"]]
        options = cls(**values)
        options.check_values()
        return options

    def check_values(self) -> None:
        """Raise unless all values are valid. The search relies on this check alone."""
        checks.check_choice("mode", self.mode, ("beam", "greedy", "sample"))
        checks.check_integer("n_best", self.n_best, 1, 1 if self.mode == "greedy" else MAX_BEAMS)
        checks.check_integer("beam_width", self.beam_width, maximum=MAX_BEAMS)
        if self.mode == "beam" and self.n_best > self.beam_width:
            raise ValueError(
                f"`n_best` ({self.n_best}) cannot exceed `beam_width` ({self.beam_width}). "
                "Raise the width, or leave it out."
            )
        checks.check_integer("max_length", self.max_length, maximum=MAX_OUTPUT_TOKENS)
        checks.check_integer("min_length", self.min_length, minimum=0, maximum=self.max_length)
        checks.check_optional_integer("seed", self.seed, minimum=0, maximum=2**62)
        checks.check_number("length_penalty", self.length_penalty, below=8.0)
        checks.check_number("temperature", self.temperature, minimum=1e-6, below=1e6)
        checks.check_optional_integer("top_k", self.top_k, maximum=2**31 - 1)
        if self.top_p is not None and not 0 < checks.check_number("top_p", self.top_p) <= 1:
            raise ValueError(f"`top_p` must be above 0 and at most 1, got {self.top_p!r}.")
        checks.check_integer("no_repeat_ngram", self.no_repeat_ngram, minimum=0, maximum=100_000)
        checks.check_number("repetition_penalty", self.repetition_penalty, minimum=1e-3, below=1e6)
        if not isinstance(self.prefix, str):
            raise TypeError(f"`prefix` must be a string, got {self.prefix!r:.60}.")
        words = self.banned
        if not isinstance(words, Collection) or not all(isinstance(each, str) for each in words):
            raise TypeError(f"`banned` must be a list of strings, got {words!r:.60}.")


def check_option_names(names: Collection[str], known_names: Collection[str]) -> None:
    """Raise TypeError for an unknown option, naming the closest known ones."""
    for name in names:
        if name not in known_names:
            matches = [
                f"`{each}`" for each in difflib.get_close_matches(name, known_names, cutoff=0.5)
            ]
            remedy = f"Did you mean {' or '.join(matches)}?" if matches else "Leave it out."
            raise TypeError(f"This generator has no option `{name}` here. {remedy}")
