"""Training at sizes that the defaults were not tuned for."""

import json
import re
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
import tensorflow as tf
from generators_models import get_data_paths, get_model_path
from msgspec.structs import replace
from table import Row

import keras_topiccells as ktc
from keras_topiccells.training.initialization import initialize_weights

UNTUNED_CASES = {  # the corpus, the batch size and other widths
    "restaurant, batch 1": ("restaurant", 1, {}),
    "commongen, batch 1": ("commongen", 1, {}),
    "laptop, batch 33, widths 131 and 67": ("laptop", 33, {"units": 131, "embedding_size": 67}),
    "commongen, batch 37, widths 251 and 187": (
        "commongen",
        37,
        {"units": 251, "embedding_size": 187},
    ),
}
EPOCH_FRACTION = 0.01  # of an epoch


def measure_rows(options):
    import training  # only here, so that PyTorch takes none of the measured memory

    for case, (name, batch_size, widths) in UNTUNED_CASES.items():
        if options.only in case:
            generator = ktc.load(get_model_path(name, options))
            if widths:
                generator = resize_generator(generator, widths)
            yield from training.compare_case(case, generator, name, options, batch_size)
    if options.only in "the MTA paper's model":
        step_seconds, vocabulary_size, memory = run_in_subprocess(measure_paper_model)
        note = f"CPU time of a step; {vocabulary_size:,} words; peak memory {memory:.2f} GB"
        yield Row("the MTA paper's model, batch 32", step_seconds, note=note)
    if options.only in "corpus":
        yield from measure_corpus_scaling(options)


def resize_generator(generator, widths):
    """Return an untrained generator with the same vocabulary and other layer widths."""
    architecture = replace(generator.settings.architecture, **widths)
    settings = replace(generator.settings, architecture=architecture)
    shapes = settings.get_weight_shapes(len(generator.vocabulary))
    weights = initialize_weights(shapes, np.random.default_rng(0))
    return type(generator)(generator.tokenizer, generator.vocabulary, settings, weights)


def run_in_subprocess(function, *arguments):
    command = [sys.executable, __file__, function.__name__, *arguments]
    return json.loads(subprocess.check_output(command))


def get_peak_memory():
    """Return this process's peak resident memory in GB. `getrusage` would include the parent's."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


class StepLimit(tf.keras.callbacks.Callback):
    """Stops after `get_max_steps(steps_per_epoch)` steps, and records the CPU time of each."""

    def __init__(self, get_max_steps):
        super().__init__()
        self.get_max_steps, self.times = get_max_steps, []

    def on_train_begin(self, logs=None):
        self.times.append(time.process_time())

    def on_train_batch_end(self, batch, logs=None):
        self.times.append(time.process_time())
        self.model.stop_training = batch >= self.get_max_steps(self.params["steps"])


def measure_paper_model():
    """Train on random words, validate and generate, all through the public calls."""
    rng = np.random.default_rng(0)
    ids = np.append(np.tile(np.arange(50_000), 2), rng.zipf(1.2, 98_000) % 50_000)
    texts = np.char.add("w", rng.permutation(ids).astype(str)).reshape(-1, 99).tolist()
    pairs = [(words[::20], " ".join(words)) for words in texts]
    sizes, step_limit = {"units": 800, "layers": 2, "embedding_size": 300}, StepLimit(lambda _: 3)
    generator = ktc.TopicGenerator.train(
        pairs, valid=pairs[:64], batch_size=32, callbacks=[step_limit], verbose=False, **sizes
    )
    generator.generate([pairs[0][0]], length=100)
    return min(np.diff(step_limit.times)), len(generator.vocabulary), get_peak_memory()


def measure_corpus_scaling(options):
    """Each copy of CommonGen respells a quarter of the words, so the vocabulary grows too."""

    def respell_words(text, prefix):
        replacements = {
            w: prefix * (zlib.crc32(w[:3].encode()) % 4 == 0) + w for w in set(find_words(text))
        }
        return re.sub("[a-z]+", lambda word: replacements[word[0]], text)

    find_words, reference = re.compile("[a-z]+").findall, None
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as directory:
            paths = [Path(directory, name) for name in ("topics.txt", "texts.txt")]
            for path, source in zip(paths, get_data_paths("commongen", "train", options)):
                text = source.read_text(encoding="utf-8").rstrip("\n") + "\n"
                prefixes = ["", *"bcdfghjkl"][:copies]
                path.write_text(
                    "".join(respell_words(text, prefix) for prefix in prefixes), encoding="utf-8"
                )
            *measurements, vocabulary_size = run_in_subprocess(measure_corpus, *paths)
        reference = reference or measurements
        preprocessing_seconds, training_seconds, memory = measurements
        ratios = np.divide(measurements, reference)
        note = f"CPU time; {vocabulary_size:,} words; preprocessing {preprocessing_seconds:.0f} s"
        note += f" ({ratios[0]:.1f}x), {EPOCH_FRACTION:.0%} of an epoch"
        note += f" {training_seconds:.1f} s ({ratios[1]:.1f}x)"
        note += f"; memory {memory:.2f} GB ({ratios[2]:.1f}x)"
        yield Row(
            f"corpus of {copies} x CommonGen", preprocessing_seconds + training_seconds, note=note
        )


def measure_corpus(*paths):
    """Return the preprocessing time, the time of `EPOCH_FRACTION` of an epoch, and memory."""
    step_limit = StepLimit(lambda steps: round(EPOCH_FRACTION * steps))
    start, before = time.process_time(), get_peak_memory()
    generator = ktc.TopicGenerator.train(*paths, callbacks=[step_limit], verbose=False)
    train_start, first_step_end, *_, last_step_end = step_limit.times
    return (
        train_start - start,
        last_step_end - first_step_end,
        get_peak_memory() - before,
        len(generator.vocabulary),
    )


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
