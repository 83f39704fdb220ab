"""The `generate` and `evaluate` commands, which import neither TensorFlow nor Keras."""

import io
import json
import os
import sys
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any

from keras_topiccells import models
from keras_topiccells.cli.paths import check_figure_path, get_data_paths, get_existing_path
from keras_topiccells.paths import write_atomically
from keras_topiccells.plots.traces import check_input_count
from keras_topiccells.text.files import read_inputs


def generate_texts(
    model: str,
    inputs: Sequence[str] = (),
    file: str | None = None,
    data_dir: str | None = None,
    as_json: bool = False,
    plot: str | None = None,
    **options: Any,
) -> int:
    """Print the texts for each input. An invalid input gets empty lines and exit status 1."""
    if bool(inputs) == bool(file):
        raise ValueError("Give inputs either as arguments or with --input FILE.")
    if inputs and options.get("input_column"):
        raise ValueError("--input-column names a column of a file, so it needs --input FILE.")
    for value in inputs:
        if Path(value).suffix and os.path.isfile(value):
            raise ValueError(f"'{value}' is a file. To read inputs from it, put --input before it.")
    source: Sequence[str] | io.BytesIO | Path = inputs
    if file == "-":
        source = io.BytesIO(sys.stdin.buffer.read())  # buffered, so that --plot can count the rows
    elif file:
        source, _ = get_data_paths(file, default_split="test", data_directory=data_dir)
    model_path = get_existing_path(model)
    if plot is not None:
        check_figure_path(plot, model_path, *([source] if isinstance(source, Path) else []))
        rows = read_inputs(copy(source), options.get("input_column"), options.get("encoding"))
        check_input_count(len(rows))
        options["trace"] = True
    generations = models.load(model_path).generate(source, errors="keep", **options)
    for generation in generations:
        _print_generation(generation, as_json, options.get("n_best", 1))
    sys.stdout.flush()
    if plot is not None:
        with write_atomically(plot) as figure_file:
            generations.plot().savefig(figure_file, format=Path(plot).suffix[1:].lower(), dpi=150)
    return int(any(generation.error for generation in generations))


def _print_generation(generation: "models.Generation", as_json: bool, line_count: int) -> None:
    if generation.error:
        print(f"topiccells: error: {generation.error}", file=sys.stderr)
    if as_json:
        print(json.dumps(generation.as_json(), ensure_ascii=False, allow_nan=False))
        return
    for output in generation.outputs:
        print(output.text)
        if missing := ", ".join(output.missing):
            print(f"topiccells: warning: {output.text!r} lacks {missing}.", file=sys.stderr)
    # Empty lines keep the output aligned with the input.
    print("\n" * (line_count - len(generation.outputs)), end="")


def evaluate_generator(
    model: str,
    data: str,
    texts: str | None = None,
    data_dir: str | None = None,
    as_json: bool = False,
    **options: Any,
) -> int:
    """Print a generator's scores on a data file."""
    model_path = get_existing_path(model)
    paths = get_data_paths(data, texts, default_split="test", data_directory=data_dir)
    scores = models.load(model_path).evaluate(*paths, **options)
    if as_json:
        print(json.dumps(scores))
    else:
        for name, value in scores.items():
            print(f"{name:<{max(map(len, scores))}}  {round(value, 4)}")
    return 0
