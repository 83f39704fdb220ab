"""The `train` and `demo` commands. They validate their arguments before importing TensorFlow."""

import sys
from collections.abc import Sequence
from typing import Any

from keras_topiccells import models
from keras_topiccells.backend.availability import require_tensorflow
from keras_topiccells.cli.paths import get_data_paths, is_public_dataset
from keras_topiccells.cli.startup import start_tensorflow
from keras_topiccells.text import datasets
from keras_topiccells.text.acts import is_act
from keras_topiccells.text.files import read_rows

_NEW_MODEL_OPTIONS = {"model", "units", "layers", "dropout", "word_vectors", "backward", "copy"}


def run_demo() -> int:
    """Train each generator on its built-in corpus, and print its texts for unseen inputs."""
    require_tensorflow("topiccells demo")
    with start_tensorflow(join_cluster=False):
        for name, cls in (("acts", models.ActGenerator), ("topics", models.TopicGenerator)):
            print(f"Training {cls.__name__} on a small model-written corpus.", file=sys.stderr)
            corpus_path = datasets.demo_path(name)
            generator = cls.train(corpus_path)
            if generator.history.interrupted:
                raise KeyboardInterrupt
            unseen_path = corpus_path.with_name(f"{name}_unseen.txt")
            for generation in generator.generate(unseen_path, errors="raise"):
                print(f"{generation.input}\n    {generation.text}", flush=True)
    return 0


def train_generator(
    data: str,
    texts: str | None = None,
    valid: Sequence[str] = (),
    resume: str | None = None,
    data_dir: str | None = None,
    **options: Any,
) -> int:
    """Train a new generator or resume a saved one, and save it."""
    require_tensorflow("topiccells train")
    if len(valid) > 2:
        raise ValueError(f"--valid takes DATA and optionally TEXTS, got {len(valid)} files.")
    if resume and (conflicts := sorted(options.keys() & _NEW_MODEL_OPTIONS)):
        raise ValueError(f"`{conflicts[0]}` is for a new model and cannot be used with --resume.")
    if not (valid or "validation_split" in options or ":" in data) and is_public_dataset(data):
        valid = [data]
    if valid:
        options["valid"], options["valid_texts"] = get_data_paths(
            *valid, default_split="valid", data_directory=data_dir
        )
    paths = get_data_paths(data, texts, default_split="train", data_directory=data_dir)
    columns = options.get("input_column"), options.get("text_column")
    first_rows = read_rows(*paths, *columns, encoding=options.get("encoding"))[:200]
    has_acts = 2 * sum(is_act(row.input) for row in first_rows) > len(first_rows)

    with start_tensorflow(join_cluster=True) as is_chief:
        if resume:
            generator = models.load(resume).fit(*paths, **options)
        elif (model := options.pop("model", "sclstm" if has_acts else "mta")) == "sclstm":
            generator = models.ActGenerator.train(*paths, **options)
        else:
            generator = models.TopicGenerator.train(*paths, model=model, **options)
    history = generator.history
    if is_chief and not history.interrupted and options.get("verbose", True):
        print(
            f"Saved the {type(generator).__name__} of epoch {history.best_epoch} "
            f"(of {len(history.epochs)}{', counting earlier runs' if resume else ''}) "
            f"in {options['out']}.",
            file=sys.stderr,
        )
    return 130 if history.interrupted else 0
