"""Command-line parsing. An option has the name of the Python argument that it sets."""

import argparse
import re
from collections.abc import Sequence
from typing import Any

# An argument is its name, its metavar, its help text and further keywords of `add_argument`.
_Argument = tuple[str, str | tuple[str, str] | None, str, dict[str, Any]]
_INTEGER, _NUMBER = {"type": int}, {"type": float}

_DATA_FILES: list[_Argument] = [
    (
        "data",
        "DATA",
        "a CSV, TSV, xlsx, JSON or JSON Lines file, `text </d> topics` lines, or a public data set "
        "such as restaurant, e2e or e2e:valid",
        {},
    ),
    ("texts", "TEXTS", "the texts, one per line, if DATA holds only the inputs", {"nargs": "?"}),
]
_INPUT_OPTIONS: list[_Argument] = [
    (
        "--input-column",
        "NAME",
        "the input column; repeat it for a record of several, or give 'all'",
        {"action": "append"},
    ),
    ("--encoding", "NAME", "of the data files, such as cp1252 or utf-16 (utf-8)", {}),
    ("--data-dir", "DIRECTORY", "read public data sets here; do not download", {}),
]
_DATA_OPTIONS: list[_Argument] = [("--text-column", "NAME", "the text column", {}), *_INPUT_OPTIONS]

_TRAINING_GROUPS: dict[str, list[_Argument]] = {
    "": [
        *_DATA_FILES,
        ("--out", "MODEL", "the .keras file to write", {"required": True}),
        ("--valid", ("DATA", "TEXTS"), "validation data", {"nargs": "+"}),
        ("--resume", "MODEL", "continue training this model", {}),
        ("--backup", "FILE", "after a crash, the same command resumes from this file", {}),
        ("--backup-every", "SECONDS", "the time between backups (60)", _NUMBER),
    ],
    "data": _DATA_OPTIONS,
    "training (defaults follow the size of the data)": [
        ("--skip-bad-rows", None, "report invalid rows and skip them", {"action": "store_true"}),
        ("--validation-split", "FRACTION", "held out without --valid (0.1)", _NUMBER),
        ("--epochs", "N", "the maximum number of epochs", _INTEGER),
        ("--patience", "N", "stop after N epochs without improvement", _INTEGER),
        ("--batch-size", "N", "examples per training step", _INTEGER),
        ("--learning-rate", "RATE", "the peak learning rate", _NUMBER),
        ("--seed", "N", "the same seed gives the same model (0)", _INTEGER),
        ("--quiet", None, "show no progress", {"action": "store_false", "dest": "verbose"}),
    ],
    "a new model": [
        (
            "--model",
            None,
            "by default sclstm for dialogue acts and records, and mta for topics",
            {"type": str.lower, "choices": ["sclstm", "mta", "tat", "tav"]},
        ),
        ("--units", "N", "the width of a recurrent layer", _INTEGER),
        ("--layers", "N", "the number of recurrent layers", _INTEGER),
        ("--dropout", "FRACTION", "of the embeddings and outputs", _NUMBER),
        ("--word-vectors", "FILE", "initial embeddings: word2vec or GloVe text", {}),
        ("--backward", None, "sclstm: also train a backward reranker", {"action": "store_true"}),
        ("--no-copy", None, "topics: no copy mechanism", {"action": "store_false", "dest": "copy"}),
    ],
}

_INFERENCE_ARGUMENTS: list[_Argument] = [
    ("model", "MODEL", "a .keras file from `train`", {}),
    ("--json", None, "print JSON", {"action": "store_true", "dest": "as_json"}),
]
_GENERATION_ARGUMENTS: list[_Argument] = [
    ("inputs", "INPUT", "such as 'inform(name=Aromi)' or 'dog, park'", {"nargs": "*"}),
    ("--input", "FILE", "one input per line, or a data file; - is stdin", {"dest": "file"}),
    ("--plot", "FILE", "plot the traces of up to 10 inputs: .png, .svg or .pdf", {}),
]
_DECODING_GROUPS: dict[str, list[_Argument]] = {
    "decoding": [
        ("--mode", None, "the decoding strategy (beam)", {"choices": ["beam", "greedy", "sample"]}),
        ("--n-best", "N", "texts for each input (1)", _INTEGER),
        ("--beam-width", "N", "live hypotheses in beam search", _INTEGER),
        ("--length-penalty", "P", "rank by score / length**P", _NUMBER),
        ("--temperature", "T", "sample; below 1 sharpens the distribution", _NUMBER),
        ("--top-k", "K", "sample from the K likeliest tokens", _INTEGER),
        ("--top-p", "P", "sample from the likeliest tokens that sum to P", _NUMBER),
        ("--seed", "N", "makes sampling reproducible", _INTEGER),
        ("--min-length", "N", "the minimum number of tokens", _INTEGER),
        ("--max-length", "N", "the maximum number of tokens", _INTEGER),
        ("--no-repeat-ngram", "N", "block repeated N-grams; 0 disables it", _INTEGER),
        ("--repetition-penalty", "P", "above 1, penalize repeated tokens", _NUMBER),
        ("--banned", "WORD", "never use this word; may be repeated", {"action": "append"}),
        ("--prefix", "TEXT", "start each text with these words", {}),
    ],
    "decoding for topics": [
        ("--length", "N", "the target number of tokens", _INTEGER),
        (
            "--require-topics",
            None,
            "make every topic appear; the default if the training texts contain their topics",
            {"action": argparse.BooleanOptionalAction},
        ),
    ],
}

# Each command's function, its summary, and its arguments by the title of their help group.
# The function is imported by name, so that `--help` and each command import only what they need.
_COMMANDS: dict[str, tuple[str, str, dict[str, list[_Argument]]]] = {
    "demo": (
        "training:run_demo",
        "train both generators on small built-in corpora, and print their texts",
        {},
    ),
    "train": ("training:train_generator", "train a generator on a data file", _TRAINING_GROUPS),
    "generate": (
        "inference:generate_texts",
        "generate texts for dialogue acts or topics",
        {
            "": _INFERENCE_ARGUMENTS + _GENERATION_ARGUMENTS,
            **_DECODING_GROUPS,
            "data": _INPUT_OPTIONS,
        },
    ),
    "evaluate": (
        "inference:evaluate_generator",
        "score a generator against reference texts",
        {"": _INFERENCE_ARGUMENTS + _DATA_FILES, **_DECODING_GROUPS, "data": _DATA_OPTIONS},
    ),
}


def parse_arguments(argv: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """Return the command's `module:function` within this package, and the provided options."""
    parser = argparse.ArgumentParser(
        prog="topiccells", description="Train and run data-to-text and topic-to-text generators."
    )
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for command, (_, summary, groups) in _COMMANDS.items():
        # Omitted options are not passed on, so each default is defined only in the library.
        subparser = subparsers.add_parser(
            command, help=summary, description=summary, argument_default=argparse.SUPPRESS
        )
        for title, arguments in groups.items():
            group = subparser.add_argument_group(title) if title else subparser
            for name, metavar, text, keywords in arguments:
                keywords = keywords | {"metavar": metavar} if metavar else keywords
                group.add_argument(name, help=text, **keywords)
    if not argv or argv[0] not in _COMMANDS:
        parser.parse_args(argv or ["--help"])  # exits, with help or with an error
    # Only a command's own parser can take inputs before and after options.
    return _COMMANDS[argv[0]][0], vars(subparsers.choices[argv[0]].parse_intermixed_args(argv[1:]))


def replace_names_with_flags(message: str) -> str:
    """Replace the parameter names in a library message with flags: `n_best` becomes --n-best."""
    flags = {
        name[2:].replace("-", "_"): name
        for *_, groups in _COMMANDS.values()
        for arguments in groups.values()
        for name, *_ in arguments
        if name.startswith("--")
    } | {"copy": "--no-copy", "folder": "--data-dir"}
    return re.sub(r"`(\w+)`", lambda match: flags.get(match[1], match[0]), message)
