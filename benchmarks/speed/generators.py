"""Using a trained generator: files, requests, bulk generation and evaluation."""

import tempfile
from pathlib import Path

import timing
from generators_models import NAMES, get_data_paths, get_model_path
from table import Row

import keras_topiccells as ktc
from keras_topiccells.text.files import read_rows

REQUEST_COUNT, EVALUATION_ROW_COUNT = 20, 300


def measure_rows(options):
    for name in NAMES:
        if options.only in name:
            for operation, seconds, note in time_operations(name, options):
                yield Row(f"{name}, {operation}", seconds, note=note)


def time_operations(name, options):
    def time_function(function, rounds=options.rounds):
        return timing.time_interleaved({name: function}, rounds)[name]

    train, path = get_data_paths(name, "train", options), get_model_path(name, options)
    yield "read the training file", time_function(lambda: read_rows(*train)), ""
    generator = ktc.load(path)
    yield "load", time_function(lambda: ktc.load(path)), f"{path.stat().st_size / 1e6:.1f} MB"
    with tempfile.TemporaryDirectory() as directory:
        yield "save", time_function(lambda: generator.save(Path(directory, "model.keras"))), ""

    test = read_rows(*get_data_paths(name, "test", options))
    inputs, n_best = [row.input for row in test], 5  # as RNNLG's protocol requires
    if generator.kind == "topics":
        inputs, n_best = list(dict.fromkeys(inputs)), 1
    requests = inputs[:: len(inputs) // REQUEST_COUNT][:REQUEST_COUNT]
    yield "first request", time_function(lambda: generator.generate(requests[0]), 1), ""
    request_seconds = time_function(
        lambda: [generator.generate(request) for request in requests]
    ) / len(requests)
    yield "later request", request_seconds, f"mean of {len(requests)} inputs"
    bulk_seconds = time_function(lambda: generator.generate(inputs, n_best=n_best), 1)
    yield "whole test set", bulk_seconds, f"{len(inputs):,} inputs, `n_best={n_best}`"
    pairs = [(row.input, row.text) for row in test[:EVALUATION_ROW_COUNT]]
    yield (
        "evaluate",
        time_function(lambda: generator.evaluate(pairs), 1),
        f"the first {len(pairs)} rows",
    )
