"""Figures of objects that need TensorFlow: Keras histories, decoder results and IndRNN layers."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import keras_topiccells as ktc
from tests.plots.inspection import (
    get_bar_values,
    get_curves,
    get_heatmap_values,
    get_legend_labels,
    get_row_labels,
    get_token_labels,
)


def test_keras_history_respects_initial_epoch_and_validation_freq():
    history = tf.keras.callbacks.History()
    history.set_model(tf.keras.Sequential())
    history.on_train_begin()
    for epoch in range(2, 8):
        logs = {"mae": 9.0, "loss": 10.0 - epoch, "learning_rate": 0.1}
        history.on_epoch_end(epoch, {**logs, "val_loss": epoch} if epoch % 2 else logs)
    figure = ktc.plot_history({"a": history, "b": {"loss": [1, 2]}}, log=True)
    loss = [[3, 8], [4, 7], [5, 6], [6, 5], [7, 4], [8, 3]]
    assert [axes.get_title() for axes in figure.axes] == ["loss", "mae"]
    assert get_legend_labels(figure) == ["a", "b", "training", "validation"]
    assert figure.axes[0].get_yscale() == "log"
    assert get_curves(figure.axes[0]) == [loss, [[4, 3], [6, 5], [8, 7]], [[1, 1], [2, 2]]]


def test_decoder_result_plots_traces_of_nested_wrappers():
    inner = ktc.ActionWrapper(ktc.SCLSTMCell(4, action_size=3))
    cell = ktc.MTAWrapper(inner, topic_size=2, max_topics=5)
    topics = np.float32([[[1, 2], [-1, 0]]])
    state = cell.initial_state(topics, length=4, inner_state=inner.initial_state([[1.0, 0, 1]]))
    layers = tf.keras.layers.Embedding(5, 3), tf.keras.layers.Dense(5)
    decoder = ktc.Decoder(cell, *layers, start_id=1, end_id=2)
    result = decoder.score(state, [[[3, 4, 4, 2], [4, 3, 2, 2]]], trace=True)
    labels = {"action": ["name", "area", "food"], "attention": ["sun", "sea"]}
    figure = ktc.plot_traces(result, tf.constant(["b", "é"]), labels, rank=1)
    assert get_token_labels(figure.axes[0]) == ["b", "é", "(end)"]
    assert list(map(get_row_labels, figure.axes)) == [["name", "food"], *[["sun", "sea"]] * 2]
    traces = {name: values[0, 1, :3].numpy() for name, values in result.traces.items()}
    assert_allclose(get_bar_values(figure.axes[0]), traces["action"][:, ::2], atol=1e-6)
    assert_allclose(get_heatmap_values(figure.axes[1]), traces["attention"][:, :2])
    assert_allclose(get_bar_values(figure.axes[2]), traces["coverage"][:, :2], atol=1e-6)
    with pytest.raises(ValueError, match="each of 3 steps, got 1"):
        ktc.plot_traces(result, ["b"], rank=1)
    with pytest.raises(TypeError, match="trace=True"):
        ktc.plot_traces(result._replace(traces={}))


def get_log_half_lives(figure):
    """Return the x coordinates of each layer's dots."""
    return [dots.get_offsets()[:, 0] for dots in figure.axes[0].collections]


def test_memory_plot_converts_weights_to_half_lives():
    cell = ktc.IndRNNCell(5, recurrent_max=None)
    cell.build((None, 1))
    cell.recurrent_kernel.assign([1.1, -(0.5**0.1), 0, 0.5**0.02, 1])
    figure = ktc.plot_memory(cell)
    ticks = {text.get_text(): text.get_position()[0] for text in figure.axes[0].get_xticklabels()}
    expected = [ticks["under 1"], ticks["10"], np.log10(50), ticks["never"], ticks["never"]]
    assert_allclose(get_log_half_lives(figure)[0], expected, atol=1e-4)


def test_memory_plot_shows_each_cell_once_in_model_order():
    layers = tf.keras.layers
    shared_cell = ktc.IndRNNCell(2)
    stack = [
        layers.RNN(shared_cell, return_sequences=True),
        layers.RNN([shared_cell, ktc.IndRNNCell(3)], return_sequences=True),
        layers.Bidirectional(ktc.IndRNN(4, return_sequences=True)),
        ktc.DeepIndRNN(6, 1, "dense", batch_norm=False),
    ]
    for layer in stack:
        layer.build((None, 7, 2))
    half_lives = get_log_half_lives(ktc.plot_memory(tf.keras.Sequential(stack)))
    assert list(map(len, half_lives)) == [2, 3, 4, 4, 6, 4, 1, 6]


def test_memory_plot_rejects_layer_without_indrnn_weights():
    for layer in (ktc.IndRNN(2), ktc.DeepIndRNN(2, 2), tf.keras.layers.Dense(2)):
        with pytest.raises(ValueError, match="call or build it first"):
            ktc.plot_memory(layer)
