"""Training the generators: one step, including the optimizer."""

import importlib.util
import math
import pkgutil
from dataclasses import replace
from itertools import islice

import numpy as np
import tensorflow as tf
import timing
import training_torch
from generators_models import NAMES, get_data_paths, get_model_path
from table import Row

import keras_topiccells as ktc
from keras_topiccells.models.corpus import parse_pairs
from keras_topiccells.models.history import History
from keras_topiccells.models.settings import EMBEDDINGS
from keras_topiccells.text.files import read_rows
from keras_topiccells.training.batches import iterate_batches, stack_examples
from keras_topiccells.training.steps import create_training_step
from keras_topiccells.training.topics import scan_checklist

BATCH_COUNTS = {"acts": 16, "topics": 6}


def measure_rows(options):
    for name in NAMES:
        if options.only in name:
            yield from compare_case(name, ktc.load(get_model_path(name, options)), name, options)


def compare_case(case, generator, corpus, options, batch_size=None):
    """Yield a row for shuffled and for sorted batches; with `batch_size`, only for sorted ones."""
    rng, rows = np.random.default_rng(0), read_rows(*get_data_paths(corpus, "train", options))
    rows = rows[:: 1 + len(rows) // 8000] if batch_size else rows
    pairs, _ = parse_pairs(rows, generator.parse_input, skip_bad_rows=False)
    generator.history = History()  # selects the schedule of a new model
    trainer = pkgutil.resolve_name(generator.trainer_name)(generator)
    examples, model = trainer.augment_pairs(pairs, rng), trainer.model_class(generator)
    schedule, batch_count = trainer.create_schedule(examples), BATCH_COUNTS[generator.kind]
    schedule = replace(schedule, batch_size=batch_size or schedule.batch_size)
    indices = rng.choice(len(examples), (batch_count, schedule.batch_size), replace=False)
    sorted_batches = iterate_batches(examples, schedule.batch_size, rng)
    orders = {
        "shuffled": [stack_examples([examples[i] for i in row]) for row in indices],
        "sorted by length": list(islice(sorted_batches, batch_count)),
    }
    if batch_size:
        del orders["shuffled"]

    first_batch = next(iter(orders.values()))[0]
    expected = sum(map(np.sum, tf.function(model, autograph=False)(first_batch)))
    baseline_steps, example = {}, add_checklist(model, first_batch)
    for name, (compute_loss, run_step) in create_baselines(generator, schedule, example).items():
        if not math.isclose(actual := compute_loss(example), expected, rel_tol=1e-4):
            raise SystemExit(f"{case}: our loss is {expected}, but that of {name} is {actual}.")
        baseline_steps[name] = run_step
    training_step = create_training_step(model, examples, schedule)

    def run_training_step(batch):
        return training_step(batch, np.float32(0.1)).numpy()

    first_seconds = timing.time_call(lambda: run_training_step(first_batch))
    for order, batches in orders.items():
        baseline_batches = [add_checklist(model, batch) for batch in batches]
        epochs = {
            name: lambda step=step, batches=baseline_batches: list(map(step, batches))
            for name, step in baseline_steps.items()
        }
        epochs["ours"] = lambda batches=batches: list(map(run_training_step, batches))
        for run_epoch in epochs.values():
            run_epoch()
        totals = timing.time_interleaved(epochs, options.rounds)
        times = {name: total / batch_count for name, total in totals.items()}
        token_count = np.mean([np.count_nonzero(batch["targets"]) for batch in batches])
        unpadded = token_count / np.mean([batch["targets"].size for batch in batches])
        note = f"{token_count / times['ours']:,.0f} tokens/s; {token_count:.0f} per batch"
        note += f", {unpadded:.0%} unpadded"
        note += f"; first step {first_seconds:.1f} s" * (batches[0] is first_batch)
        operations = np.mean([count_operations(generator.network, batch) for batch in batches])
        yield Row(f"{case}, {order}", times.pop("ours"), times, operations, note)


def create_baselines(generator, schedule, example):
    network, constants = generator.network, {}
    if generator.kind == "topics":
        lemma_ids, suffix_indices, prior = network._word_tables
        is_inflected = lemma_ids != np.arange(len(lemma_ids))
        suffixes = np.eye(3, dtype=np.float32)[suffix_indices] * is_inflected[:, None]
        constants = {"lemma_ids": lemma_ids, "suffixes": suffixes, "prior": prior}
    dropout = generator.settings.architecture.dropout
    arguments = generator.kind, network.weights, constants, dropout, schedule
    baselines = {"PyTorch": training_torch.create_baseline(*arguments)}
    if importlib.util.find_spec("tensorflow_addons"):
        import training_tfa

        baselines["tfa"] = training_tfa.create_baseline(*arguments, example)
    return baselines


def add_checklist(model, batch):
    """The baselines get the topic checklist precomputed; our step computes it."""
    if "forms" not in batch:
        return batch
    network, forms = model.create_network(training=False), tf.constant(batch["forms"])
    checklist = scan_checklist(network, tf.constant(batch["inputs"]), forms)
    features = {
        "realized": checklist.realized,
        "status": 2 * checklist.realized + tf.minimum(checklist.position, 1),
        "next_forms": checklist.get_next_forms(network.xp, forms),
    }
    return {**batch, **{name: tensor.numpy() for name, tensor in features.items()}}


def count_operations(network, batch):
    """Count six for each matrix weight and each unpadded token, or topic, that it multiplies."""
    sizes = {name: weight.size for name, weight in network.weights.items()}
    word_count, width = network.weights[EMBEDDINGS].shape
    per_token = sum(size for name, size in sizes.items() if name.endswith("kernel"))
    topic_total = 0
    if "forms" in batch:
        probabilities = np.minimum(200 / np.arange(1, word_count + 1), 1)  # of the sampled softmax
        probabilities[batch["targets"]] = probabilities[batch["forms"]] = 1
        layers = "attention/memory_layer", "attention/u_f", "pointer/widen", "pointer/narrow"
        per_topic = sum(sizes[f"{layer}/kernel"] for layer in layers) + sizes["cell/kernel"] / 2
        word_count, per_token = probabilities.sum(), per_token - per_topic
        topic_total = per_topic * np.count_nonzero(batch["forms"][:, :, 0, 0])
    return 6 * ((per_token + word_count * width) * np.count_nonzero(batch["targets"]) + topic_total)
