"""Quality of `TopicGenerator` on CommonGen and on Song-dynasty lyrics.

    python benchmarks/topics.py DATA commongen
    python benchmarks/topics.py DATA songci --epochs 4
    python benchmarks/topics.py DATA commongen --model tav tat mta --unforced-only

Models train on a set's training file, with a part held out for validation. All scores
are for its other file, with one output for each distinct input.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

import keras_topiccells as ktc
from keras_topiccells import metrics
from keras_topiccells.text.files import read_rows
from keras_topiccells.text.tokens import tokenize_text
from keras_topiccells.text.topics import InflectionIndex, parse_topics

FILES = {
    "commongen": (["train.src.txt", "train.tgt.txt"], ["dev.src.txt", "dev.tgt.txt"]),
    "songci": (["train.jsonl"], ["valid.jsonl"]),
}
LENGTH_FACTORS = (0.7, 1.0, 1.5, 2.0)  # multiples of the median length
LENGTH_INPUT_COUNT = 50
SAMPLE_COUNT = 5


def read_references(files):
    references = {}
    for row in read_rows(*files):
        references.setdefault(parse_topics(row.input), []).append(row.text)
    return references


def find_known_topics(topics, files):
    """Return the topics whose every token, in some form, is in the training text."""
    forms = InflectionIndex(
        {token for row in read_rows(*files) for token in tokenize_text(row.text)}
    )
    return {topic for topic in topics if all(map(forms.find_forms, tokenize_text(topic)))}


def evaluate_quality(generator, references, known, **options):
    start_time = time.process_time()
    outputs = [
        generation.outputs[0] for generation in generator.generate(list(references), **options)
    ]
    seconds = time.process_time() - start_time
    texts = [output.text for output in outputs]
    requested = [topic for topics in references for topic in topics]
    missing = [topic for output in outputs for topic in output.missing]
    known_count, known_missing_count = (
        sum(t in known for t in part) for part in (requested, missing)
    )
    return {
        "bleu": metrics.bleu(texts, list(references.values())),
        "known topic coverage": 1 - known_missing_count / known_count,
        "all topic coverage": 1 - len(missing) / len(requested),
        "diversity": metrics.diversity(texts),
        "mean tokens": np.mean([len(output.tokens) for output in outputs]),
        "cpu seconds": seconds,
        "first texts": [f"{' '.join(a)}: {b}" for a, b in zip(references, texts[:SAMPLE_COUNT])],
    }


def measure_length_errors(generator, inputs):
    """Return the texts' mean relative length error for each requested length."""
    errors = {}
    for factor in LENGTH_FACTORS:
        length = round(factor * generator.settings.statistics.get_median_length(3))
        texts = [generation.text for generation in generator.generate(inputs, length=length)]
        errors[length] = np.mean([abs(len(tokenize_text(text)) / length - 1) for text in texts])
    return errors


def print_measurements(name, measurements):
    rounded = {k: round(v, 4) if isinstance(v, float) else v for k, v in measurements.items()}
    print(name, json.dumps(rounded, ensure_ascii=False, indent=2), flush=True)


def train_generator(files, model, options):
    start_time = time.process_time()
    generator = ktc.TopicGenerator.train(*files, model=model, **options)
    best_logs = generator.history.epochs[generator.history.best_epoch - 1]
    measurements = {
        "cpu seconds": time.process_time() - start_time,
        "epochs": len(generator.history.epochs),
        "held-out perplexity": metrics.perplexity(best_logs["val_loss"], 1),
    }
    print_measurements(f"{model} training", measurements)
    return generator


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path, help="contains commongen/ and songci/")
    parser.add_argument("name", choices=FILES)
    parser.add_argument("--model", nargs="+", default=["mta"])
    parser.add_argument("--no-copy", dest="copy", action="store_false")
    parser.add_argument("--unforced-only", dest="unconstrained_only", action="store_true")
    parser.add_argument("--load", type=Path, help="score this saved model instead of training")
    parser.add_argument("--out", type=Path, help="save the last model here")
    for name in ("--epochs", "--units", "--embedding-size", "--seed", "--beam-width"):
        parser.add_argument(name, type=int)
    options = vars(parser.parse_args())
    data_directory, name, models, unconstrained_only, saved_path = map(
        options.pop, ("data_directory", "name", "model", "unconstrained_only", "load")
    )
    search = {"beam_width": options.pop("beam_width")}
    training, test = ([data_directory / name / file for file in files] for files in FILES[name])
    references = read_references(test)
    known = find_known_topics({topic for topics in references for topic in topics}, training)
    for model in models:
        generator = (
            ktc.load(saved_path) if saved_path else train_generator(training, model, options)
        )
        unconstrained = evaluate_quality(
            generator, references, known, require_topics=False, **search
        )
        print_measurements(f"{model} unconstrained", unconstrained)
        if not unconstrained_only:
            print_measurements(
                f"{model} default", evaluate_quality(generator, references, known, **search)
            )
            inputs = list(references)[:: len(references) // LENGTH_INPUT_COUNT][:LENGTH_INPUT_COUNT]
            print_measurements(f"{model} length error", measure_length_errors(generator, inputs))


if __name__ == "__main__":
    main()
