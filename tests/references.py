"""The papers' equations in NumPy, for one example and one step. No package code is used.

Each `create_*_step` reads the weights of a Keras cell, or of any object with the same attributes,
and returns a function `(x, state) -> (output, state)`. Conditions are arguments, without padding.
"""

import numpy as np


def read_weight(weight):
    return np.asarray(weight if isinstance(weight, np.ndarray) else weight.numpy(), "float64")


def read_bias(layer, name="bias"):
    weight = getattr(layer, name, None)
    return 0.0 if weight is None else read_weight(weight)


def apply_sigmoid(x):
    return 1 / (1 + np.exp(-x))


def compute_preactivation(cell, x, h):
    return x @ read_weight(cell.kernel) + h @ read_weight(cell.recurrent_kernel) + read_bias(cell)


def create_elman_step(cell):
    def run_step(x, h):
        h = np.tanh(compute_preactivation(cell, x, h))
        if getattr(cell, "output_units", None):
            return h @ read_weight(cell.output_kernel) + read_bias(cell, "output_bias"), h
        return h, h

    return run_step


def create_indrnn_step(cell):
    u = read_weight(cell.recurrent_kernel)
    u = np.copysign(np.clip(abs(u), cell.recurrent_min, cell.recurrent_max), u)

    def run_step(x, h):
        h = np.maximum(x @ read_weight(cell.kernel) + u * h + read_bias(cell), 0)
        return h, h

    return run_step


def create_gru_step(cell):
    def run_step(x, h):
        x_z, x_r, x_g = np.split(x @ read_weight(cell.kernel) + read_bias(cell)[0], 3)
        h_z, h_r, h_g = np.split(h @ read_weight(cell.recurrent_kernel) + read_bias(cell)[1], 3)
        z = apply_sigmoid(x_z + h_z)
        h = z * h + (1 - z) * np.tanh(x_g + apply_sigmoid(x_r + h_r) * h_g)
        return h, h

    return run_step


def create_lstm_step(cell):
    """An LSTM; with an action vector `d`, an SC-LSTM."""

    def run_step(x, state, d=None):
        h, c = state
        z = compute_preactivation(cell, x, h)
        if getattr(cell, "feed_action", False):
            z = z + d @ read_weight(cell.action_gate_kernel)
        i, f, g, o = np.split(z, 4)
        c = apply_sigmoid(f) * c + apply_sigmoid(i) * np.tanh(g)
        if d is not None:
            c = c + np.tanh(d @ read_weight(cell.action_kernel))
        h = apply_sigmoid(o) * np.tanh(c)
        return h, (h, c)

    return run_step


def create_lstm_stack_step(cells):
    """The state is `[(h, c) for each layer]`."""

    def run_step(x, state):
        next_state = []
        for cell, layer_state in zip(cells, state):
            x, layer_state = create_lstm_step(cell)(x, layer_state)
            next_state.append(layer_state)
        return x, next_state

    return run_step


def create_action_step(wrapper):
    """The state is `([(h, c) for each layer], d)`."""
    cells, gate = getattr(wrapper.cell, "cells", [wrapper.cell]), wrapper.gate
    w_hr = np.split(read_weight(gate.w_hr.kernel), np.cumsum([cell.units for cell in cells])[:-1])

    def run_step(x, state):
        layers, d = state
        z = x @ read_weight(gate.w_wr.kernel) + read_bias(gate.w_wr) + read_bias(gate.w_hr)
        for alpha, (h, _), matrix in zip(wrapper.alpha, layers, w_hr):
            z = z + alpha * h @ matrix
        if gate.feed_action:
            z = z + d @ read_weight(gate.w_dr.kernel)
        d = np.concatenate([d[: gate.held], apply_sigmoid(z) * d[gate.held :]])
        layer_input, next_layers = x, []
        for cell, layer in zip(cells, layers):
            h, layer = create_lstm_step(cell)(layer_input, layer, d)
            layer_input = np.concatenate([x, h]) if wrapper.skip_connections else h
            next_layers.append(layer)
        output = np.concatenate([h for h, _ in next_layers]) if wrapper.skip_connections else h
        return output, (next_layers, d)

    return run_step


def compute_budget(attention, topics, length):
    u_f = read_weight(attention.u_f.kernel).ravel()
    return np.array([length * apply_sigmoid(np.append(e, topics.mean(0)) @ u_f) for e in topics])


def create_topic_step(wrapper, inner_step, get_query, topics, length=None):
    """The state is `(inner state, coverage)`; without `length`, coverage stays 1."""
    attention = wrapper.attention
    parts = attention.query_layer, attention.memory_layer, attention.v
    w, u, v = (read_weight(part.kernel) for part in parts)
    b = read_bias(attention.query_layer) + read_bias(attention.memory_layer)

    def run_step(x, state):
        inner_state, coverage = state
        h = get_query(inner_state)
        g = coverage * [np.tanh(h @ w + e @ u + b) @ v.ravel() for e in topics]
        a = np.exp(g) / np.exp(g).sum()
        if length is not None:
            coverage = np.maximum(coverage - a / compute_budget(attention, topics, length), 0)
        output, inner_state = inner_step(np.concatenate([x, a @ topics]), inner_state)
        return output, (inner_state, coverage)

    return run_step


def run_sequence(step, inputs, state):
    outputs = []
    for x in inputs:
        output, state = step(x, state)
        outputs.append(output)
    return np.array(outputs), state
