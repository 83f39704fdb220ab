"""Quality and speed of `ActGenerator`, with its defaults, on RNNLG's domains and on E2E.

    python benchmarks/acts.py restaurant                # or hotel, laptop, tv; seeds 0, 1 and 2
    python benchmarks/acts.py e2e --seeds 0
    python benchmarks/acts.py restaurant --handcrafted  # RNNLG's baseline, to check the scorer

The data are downloaded, unless --data-dir names a directory that contains them.
"""

import argparse
import importlib
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from e2e_slot_errors import compute_slot_error_rates

import keras_topiccells as ktc
from keras_topiccells import metrics
from keras_topiccells.text import datasets
from keras_topiccells.text.files import read_rows

N_BEST = 5  # RNNLG scores five sentences for each act
SAMPLE_COUNT = 4
# For the polarity rule: words that mean "not for business", and the act that denies any match.
OPPOSITES = ("nonbusiness", "home", "personal", "general")
DENIALS = ("inform_no_match",)


@contextmanager
def record_time(measurements, name):
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    yield
    measurements[f"{name} s"] = time.perf_counter() - wall_start
    measurements[f"{name} CPU s"] = time.process_time() - cpu_start


def compute_polarity(benchmark, outputs):
    acts = [act for act, texts in zip(benchmark.acts, outputs) for _ in texts]
    texts = [benchmark.normalize_text(text) for texts in outputs for text in texts]
    return 100 * metrics.polarity_accuracy(acts, texts, benchmark.keywords, OPPOSITES, DENIALS)


def evaluate_rnnlg(generator, name, split, data_directory):
    benchmark, measurements = metrics.RNNLGBenchmark(name, split, data_directory), {}
    with record_time(measurements, "generating"):
        generations = generator.generate(benchmark.acts, n_best=N_BEST)
    outputs = [[output.text for output in generation.outputs] for generation in generations]
    scores = benchmark.score(outputs)
    return generations, {
        "BLEU": scores.bleu,
        "slot error %": 100 * scores.slot_error,
        "categorical %": 100 * scores.categorical_error,
        "polarity %": compute_polarity(benchmark, outputs),
        "texts per act": np.mean(list(map(len, outputs))),
        **measurements,
    }


def evaluate_e2e(generator, name, split, data_directory):
    references, measurements = {}, {}
    for row in read_rows(datasets.dataset_path(name, split, data_directory)):
        references.setdefault(row.input, []).append(row.text)
    with record_time(measurements, "generating"):
        generations = generator.generate(list(references))
    texts = [generation.text for generation in generations]
    errors = {
        f"{kind} %": 100 * fraction
        for kind, fraction in compute_slot_error_rates(references, texts).items()
    }
    bleu = metrics.bleu(texts, list(references.values()))
    return generations, {
        "BLEU": bleu,
        "slot error %": sum(errors.values()),
        **errors,
        **measurements,
    }


def train_and_evaluate(name, split, data_directory, path, **options):
    """Train and save a model, then load it and score it."""
    train, valid = (
        datasets.dataset_path(name, part, data_directory) for part in ("train", "valid")
    )
    importlib.import_module("keras_topiccells.training.acts")  # imports TensorFlow, untimed
    times = {}
    with record_time(times, "training"):
        ktc.ActGenerator.train(train, valid=valid, out=path, verbose=False, **options)
    evaluate = evaluate_e2e if name == "e2e" else evaluate_rnnlg
    generations, measurements = evaluate(ktc.load(path), name, split, data_directory)
    return generations, {**measurements, **times}


def print_measurements(title, measurements):
    print(f"{title}:", ", ".join(f"{name} {x:.4g}" for name, x in measurements.items()), flush=True)


def evaluate_handcrafted(name, split, data_directory):
    benchmark = metrics.RNNLGBenchmark(name, split, data_directory)
    baseline = [texts[:1] for texts in benchmark.build_references(benchmark.handcrafted)]
    print_measurements("handcrafted", {"BLEU": benchmark.score(baseline, normalise=False).bleu})
    reference_scores = benchmark.score(benchmark.build_references(benchmark.texts), normalise=False)
    polarity_percent = compute_polarity(benchmark, [[text] for text in benchmark.texts])
    print_measurements(
        "references",
        {"slot error %": 100 * reference_scores.slot_error, "polarity %": polarity_percent},
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=datasets.NAMES)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--handcrafted", action="store_true", help="score no model")
    parser.add_argument("--layers", type=int, default=1)
    parser.add_argument("--backward", action="store_true")
    parser.add_argument("--keep", type=Path, help="a directory in which to keep the models")
    arguments = parser.parse_args()
    data = arguments.name, arguments.split, arguments.data_dir
    if arguments.handcrafted:
        return evaluate_handcrafted(*data)
    runs = []
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as temporary_directory:
            path = Path(arguments.keep or temporary_directory, f"{arguments.name}-{seed}.keras")
            options = {"seed": seed, "layers": arguments.layers, "backward": arguments.backward}
            generations, measurements = train_and_evaluate(*data, path, **options)
        print_measurements(f"seed {seed}", measurements)
        runs.append(measurements)
    print_measurements(
        "mean", {name: np.mean([result[name] for result in runs]) for name in runs[0]}
    )
    for generation in generations[:: len(generations) // SAMPLE_COUNT][:SAMPLE_COUNT]:
        print(f"{generation.input}\n    {generation.text}")


if __name__ == "__main__":
    main()
