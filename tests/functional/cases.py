"""Random weights and states for each recurrence, with its reference. TensorFlow is not imported."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from keras_topiccells.functional import attention, lstm, simple
from tests import references

BATCH, STEPS, WIDTH, UNITS, ACTION, TOPIC = 3, 5, 3, 4, 5, 2
TOPIC_MASK = np.array([[1, 1, 1], [0, 1, 1], [1, 0, 0]], np.float32)


def draw_array(rng, *shape):
    return rng.uniform(-0.8, 0.9, shape).astype(np.float32)


def draw_weights(rng, shapes):
    return {name: draw_array(rng, *shape) for name, shape in shapes.items()}


def draw_lstm_weights(rng, input_size, **extra_shapes):
    gates = 4 * UNITS
    shapes = {"kernel": (input_size, gates), "recurrent_kernel": (UNITS, gates), "bias": (gates,)}
    return draw_weights(rng, shapes | extra_shapes)


def create_layer(weights, **settings):
    """Return an object that has the attributes of a Keras layer, for `references`."""
    layer = SimpleNamespace(units=UNITS, **settings)
    for path, weight in weights.items():
        part, _, name = path.rpartition("/")
        setattr(vars(layer).setdefault(part, SimpleNamespace()) if part else layer, name, weight)
    return layer


def get_memory(state, row):
    return [(h[row], c[row]) for h, c in zip(state[::2], state[1::2])]


# Each function below returns `(create_recurrence, arrays, create_reference)`, which are used as
# `create_recurrence(xp, *arrays)` and `step, state = create_reference(row)`.


def create_elman_case(rng):
    shapes = {"kernel": (WIDTH, UNITS), "recurrent_kernel": (UNITS, UNITS), "bias": (UNITS,)}
    weights = draw_weights(rng, shapes | {"output_kernel": (UNITS, 2), "output_bias": (2,)})
    h, step = draw_array(rng, BATCH, UNITS), references.create_elman_step
    cell = create_layer(weights, output_units=2)
    return simple.create_elman, (weights, [h]), lambda row: (step(cell), h[row])


def create_indrnn_case(rng):
    shapes = {"kernel": (WIDTH, UNITS), "recurrent_kernel": (UNITS,), "bias": (UNITS,)}
    weights, h = draw_weights(rng, shapes), draw_array(rng, BATCH, UNITS)
    step = references.create_indrnn_step(
        create_layer(weights, recurrent_min=0.3, recurrent_max=0.6)
    )

    def create_recurrence(xp, weights, h):
        u = simple.clip_magnitude(xp, weights["recurrent_kernel"], 0.3, 0.6)
        return simple.create_indrnn(xp, {**weights, "recurrent_kernel": u}, [h])

    return create_recurrence, (weights, h), lambda row: (step, h[row])


def create_lstm_case(rng, layer_count, fuse_gates=None, input_size=WIDTH):
    weights = [draw_lstm_weights(rng, UNITS if i else input_size) for i in range(layer_count)]
    state = list(draw_array(rng, 2 * layer_count, BATCH, UNITS))
    step = references.create_lstm_stack_step(list(map(create_layer, weights)))
    create_recurrence = partial(lstm.create_lstm_stack, fuse_gates=fuse_gates)
    return create_recurrence, (weights, state), lambda row: (step, get_memory(state, row))


def create_gate_case(rng, layer_count, held=0, skip_connections=True):
    sizes = [WIDTH, *[UNITS + WIDTH * skip_connections] * (layer_count - 1)]
    shapes = {"action_kernel": (ACTION, UNITS), "action_gate_kernel": (ACTION, 4 * UNITS)}
    cells = [draw_lstm_weights(rng, size, **shapes) for size in sizes]
    rows = {"w_wr/kernel": WIDTH, "w_hr/kernel": layer_count * UNITS, "w_dr/kernel": ACTION}
    gate = draw_weights(rng, {name: (count, ACTION - held) for name, count in rows.items()})
    gate["w_wr/bias"] = draw_array(rng, ACTION - held)
    state = list(draw_array(rng, 2 * layer_count, BATCH, UNITS))
    action = abs(draw_array(rng, BATCH, ACTION))

    def create_recurrence(xp, cells, gate, state, action):
        layers = [
            lstm.create_lstm(xp, weights, [h, c, action])
            for weights, h, c in zip(cells, state[::2], state[1::2])
        ]
        return lstm.create_reading_gate(xp, layers, gate, None, skip_connections)

    wrapper = SimpleNamespace(
        cell=SimpleNamespace(cells=[create_layer(each, feed_action=True) for each in cells]),
        gate=create_layer(gate, held=held, feed_action=True),
        alpha=[0.5] * layer_count,
        skip_connections=skip_connections,
    )
    step = references.create_action_step(wrapper)
    arrays = cells, gate, state, action
    return create_recurrence, arrays, lambda row: (step, (get_memory(state, row), action[row]))


def create_attention_case(rng, layer_count, has_coverage, project_topics):
    create_inner, inner_arrays, create_inner_reference = create_lstm_case(
        rng, layer_count, input_size=WIDTH + TOPIC
    )
    shapes = {"query_layer/kernel": (UNITS, 6), "memory_layer/kernel": (TOPIC, 6)}
    weights = draw_weights(rng, shapes | {"v/kernel": (6, 1), "u_f/kernel": (2 * TOPIC, 1)})
    topics = draw_array(rng, BATCH, 3, TOPIC) * TOPIC_MASK[:, :, None]
    lengths = rng.integers(3, 20, BATCH).astype(np.float32)

    def create_recurrence(xp, inner_arrays, lengths, *arguments):
        budget = attention.compute_budget(xp, *arguments, lengths) if has_coverage else None
        inner = create_inner(xp, *inner_arrays)
        return attention.create_topic_attention(
            xp, inner, *arguments, budget, project_topics=project_topics
        )

    def create_reference(row):
        inner_step, inner_state = create_inner_reference(row)
        valid_topics = topics[row][TOPIC_MASK[row] > 0]
        step = references.create_topic_step(
            SimpleNamespace(attention=create_layer(weights)),
            inner_step,
            lambda state: state[-1][0],
            valid_topics,
            lengths[row] if has_coverage else None,
        )
        return step, (inner_state, np.ones(len(valid_topics)))

    return create_recurrence, (inner_arrays, lengths, weights, topics, TOPIC_MASK), create_reference


CASES = {
    "elman": create_elman_case,
    "indrnn": create_indrnn_case,
    "lstm": lambda rng: create_lstm_case(rng, 1),
    "lstm stack, fused gates": lambda rng: create_lstm_case(rng, 3, lambda: True),
    "gate": lambda rng: create_gate_case(rng, 1),
    "deep gate": lambda rng: create_gate_case(rng, 3, held=2),
    "deep gate, no skips": lambda rng: create_gate_case(rng, 2, skip_connections=False),
    "tat": lambda rng: create_attention_case(rng, 1, has_coverage=False, project_topics=False),
    "mta": lambda rng: create_attention_case(rng, 1, has_coverage=True, project_topics=True),
    "mta stack": lambda rng: create_attention_case(rng, 2, has_coverage=True, project_topics=False),
}


def flatten_nest(nest):
    if not isinstance(nest, list | tuple):
        return [nest]
    return [array for part in nest for array in flatten_nest(part)]


def run_recurrence(xp, recurrence, inputs):
    """Return the outputs, the flat final state and the traces for `[batch, time, n]` inputs."""
    steps, carry = [], recurrence.carry
    for x in xp.unstack(inputs, axis=1):
        projected = recurrence.project(x)
        steps.append(recurrence.step(projected, carry, recurrence.context, recurrence.weights))
        carry = steps[-1].carry
    outputs = recurrence.readout(xp.stack([step.output for step in steps], axis=1))
    traces = {name: xp.stack([step.trace[name] for step in steps], 1) for name in steps[0].trace}
    return outputs, flatten_nest(recurrence.state(carry)), traces
