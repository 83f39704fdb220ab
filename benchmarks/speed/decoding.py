"""Decoding, beside tfa.seq2seq.

The first run trains the two models of `decoding_models`, and keeps them in the cache.
"""

from functools import cache, partial
from itertools import product

import decoding_models
import numpy as np
import tensorflow as tf
import timing
from table import Row, format_duration
from tensorflow_addons import options as tfa_options
from tensorflow_addons import seq2seq

import keras_topiccells as ktc
from keras_topiccells.text.tokens import END, START

MAX_LENGTH = 40
BEAM_WIDTHS = {"restaurant": 10, "commongen": 5}
MODES = ("greedy", "sample", "beam")


def create_decoder(model):
    return ktc.Decoder(model.cell, model.embedding, model.output_layer, START, END)


def get_search_method(decoder, mode, width):
    return partial(decoder.beam, beam_width=width) if mode == "beam" else getattr(decoder, mode)


def create_tfa_decoder(model, mode, width, xla=False):
    """Return tfa's decoder as a function of the state. Shapes are static."""
    shared = {"output_layer": model.output_layer, "maximum_iterations": MAX_LENGTH}
    if mode == "beam":
        decoder = seq2seq.BeamSearchDecoder(model.cell, width, **shared)
    else:
        greedy = mode == "greedy"
        sampler = seq2seq.GreedyEmbeddingSampler() if greedy else seq2seq.SampleEmbeddingSampler()
        decoder = seq2seq.BasicDecoder(model.cell, sampler, **shared)

    @tf.function(jit_compile=xla)
    def decode_state(state):
        # XLA cannot run tfa's own kernel for collecting beams, only its fallback.
        (tfa_options.disable_custom_kernel if xla else tfa_options.enable_custom_kernel)()
        starts = tf.fill([state[0].shape[0]], START)
        state = seq2seq.tile_batch(state, width) if mode == "beam" else state
        outputs, last, lengths = decoder(
            model.embedding.embeddings, start_tokens=starts, end_token=END, initial_state=state
        )
        return (outputs.predicted_ids, last.log_probs) if mode == "beam" else (outputs[1], lengths)

    return decode_state


def time_batches(model, decoder, mode, width, rounds, size):
    """Time batches of this size."""
    count = max(16 // size, 1)  # single inputs differ a lot, so take the mean of several
    chunks = [slice(i * size, (i + 1) * size) for i in range(count)]
    states = [[part[chunk] for part in model.state] for chunk in chunks]
    search = partial(get_search_method(decoder, mode, width), max_length=MAX_LENGTH)

    def map_over_states(function):
        return lambda: [function(state) for state in states]

    candidates = {
        "ours": map_over_states(search),
        "tfa": map_over_states(create_tfa_decoder(model, mode, width)),
    }
    candidates["tfa XLA"] = map_over_states(create_tfa_decoder(model, mode, width, xla=True))
    if mode == "beam":
        candidates["n-best"] = map_over_states(partial(search, n_best=width))
        candidates["constrained"] = lambda: [
            search(state, requirements=model.requirements[chunk])
            for state, chunk in zip(states, chunks)
        ]
    else:
        candidates["XLA"] = map_over_states(tf.function(search, jit_compile=True, autograph=False))
    results = {name: function() for name, function in candidates.items()}
    totals = timing.time_interleaved(candidates, rounds * (2 if size == 1 else 1))
    times = {name: total / count for name, total in totals.items()}

    def count_tokens(name):
        return np.sum([result.lengths for result in results[name]]) / count

    notes = [f"ours under XLA {format_duration(times['XLA'])}"] if "XLA" in times else []
    if mode == "beam":
        overheads = (
            times["constrained"] / times["ours"] - 1,
            count_tokens("constrained") / count_tokens("ours") - 1,
        )
        notes.append(f"all n-best {format_duration(times['n-best'])}")
        notes.append("constraints {:+.0%} time, {:+.0%} tokens".format(*overheads))
    if size == 256 and mode != "sample":
        notes.append(describe_agreement(mode, results["ours"][0], results["tfa"][0]))
    matrices = [*model.cell.weights, *model.output_layer.weights]
    operations_per_token = 2 * sum(
        np.prod(matrix.shape) for matrix in matrices if len(matrix.shape) == 2
    )
    baselines = {name: time for name, time in times.items() if name.startswith("tfa")}
    return (
        times["ours"],
        baselines,
        operations_per_token * width * count_tokens("ours"),
        "; ".join(notes),
    )


def describe_agreement(mode, result, tfa_result):
    """Describe how our greedy texts or best beams compare with tfa's."""
    if mode == "beam":
        worse_count = np.sum(result.scores[:, 0] < tfa_result[1][:, 0] - 1e-3)
        return f"{worse_count} best texts score below tfa's"
    texts = zip(
        *(tensor.numpy() for tensor in (*tfa_result, result.ids[:, 0], result.lengths[:, 0]))
    )
    return f"{sum(np.array_equal(a[:m], b[:n]) for a, m, b, n in texts)} texts equal tfa's"


def time_first_call(model, _, mode, width, rounds):
    """Time a new decoder's first input, including compilation."""
    state = [part[:1] for part in model.state]
    candidates = {
        "ours": lambda: get_search_method(create_decoder(model), mode, width)(state, MAX_LENGTH),
        "tfa": lambda: create_tfa_decoder(model, mode, width)(state),
        "tfa XLA": lambda: create_tfa_decoder(model, mode, width, xla=True)(state),
    }
    times = timing.time_interleaved(candidates, min(rounds, 2))
    return times.pop("ours"), times


def time_scaling(model, decoder, mode, width, rounds):
    """Time 16 texts of a fixed length, then ten times the length, and ten times the inputs."""

    def create_search(size, length):
        state = [part[:size] for part in model.state]
        return partial(get_search_method(decoder, mode, width), state, length, min_length=length)

    searches = {
        "base": create_search(16, 40),
        "length": create_search(16, 400),
        "inputs": create_search(160, 40),
    }
    searches["base"]()
    times = timing.time_interleaved(searches, rounds)
    growth = (times[name] / times["base"] for name in ("length", "inputs"))
    note = "400 tokens take {:.1f} times as long, 160 inputs {:.1f} times".format(*growth)
    return times["base"], {}, None, note


@cache
def load_model(name, data, cache_directory):
    model = getattr(decoding_models, f"load_{name}_model")(data, cache_directory)
    return model, create_decoder(model)


def measure_rows(options):
    for name, mode in product(BEAM_WIDTHS, MODES):
        cases = {f"batch {size}": partial(time_batches, size=size) for size in (1, 16, 256)}
        if name == "restaurant":  # its small matrices expose the other costs
            cases |= {"first call": time_first_call, "16 x 40 tokens": time_scaling}
        width = BEAM_WIDTHS[name] if mode == "beam" else 1
        for case, measure in cases.items():
            if options.only in (case := f"{name}, {mode}, {case}"):
                parts = load_model(name, options.data, options.cache)
                yield Row(case, *measure(*parts, mode, width, options.rounds))
