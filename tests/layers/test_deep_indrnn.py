import numpy as np
import pytest
import tensorflow as tf

import keras_topiccells as ktc
from tests.references import read_weight
from tests.zoo import WIDTH, Batch, assert_close, keras, randomize_weights

ARCHITECTURES = [("plain", 2), ("residual", 1), ("dense", 1)]


def create_stack(connection="plain", depth=2, batch=None, **kwargs):
    layer = ktc.DeepIndRNN(4, depth, connection, **kwargs)
    layer.build((batch, None, WIDTH))
    return randomize_weights(layer)


def compute_reference(layer, x):
    """Run a stack in training mode in NumPy, reading the weights in order of use."""
    weights = iter(map(read_weight, layer.trainable_weights))

    def apply_linear(x):
        return x @ next(weights)

    def normalize_batch(x):
        ends = range(1, x.shape[1] + 1) if layer.causal else [None] * x.shape[1]
        mean, variance = (np.array([f(x[:, :t], (0, 1)) for t in ends]) for f in (np.mean, np.var))
        return next(weights) * (x - mean) / np.sqrt(variance + 1e-5) + next(weights)

    def run_recurrence(x):
        u, bias, h = next(weights), next(weights), [0]
        for t in range(x.shape[1]):
            h.append(np.maximum(x[:, t] + u * h[-1] + bias, 0))
        return np.stack(h[1:], axis=1)

    def apply_stage(x):
        return (
            run_recurrence(normalize_batch(x))
            if layer.causal
            else normalize_batch(run_recurrence(x))
        )

    if layer.connection == "plain":
        return apply_stage(apply_linear(apply_stage(apply_linear(x))))
    if layer.connection == "residual":
        x = apply_linear(x)
        return apply_stage(x + apply_linear(apply_stage(apply_linear(apply_stage(x)))))
    x = apply_stage(apply_linear(x))
    return apply_stage(
        apply_linear(
            np.concatenate([x, apply_stage(apply_linear(apply_stage(apply_linear(x))))], axis=2)
        )
    )


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("connection, depth", ARCHITECTURES)
def test_outputs_match_numpy(connection, depth, causal):
    layer, x = create_stack(connection, depth, causal=causal, return_sequences=True), Batch().x
    assert_close(layer(x, training=True), compute_reference(layer, read_weight(x)), 1e-3)


@pytest.mark.parametrize("causal", [False, True])
def test_padding_changes_neither_outputs_nor_statistics(causal):
    rng, lengths, results = np.random.default_rng(0), [20, 7, 13], []
    x = rng.normal(size=(3, 20, WIDTH)).astype("float32")
    for steps in (20, 200):
        layer, mask = create_stack(causal=causal), tf.sequence_mask(lengths, steps)
        padded = np.where(mask[:, :, None], np.pad(x, [(0, 0), (0, steps - 20), (0, 0)]), np.nan)
        results.append([layer(padded, mask=mask, training=True), layer.get_weights()])
    assert_close(*results)
    assert all(np.any(read_weight(w) % 1) for w in layer.weights if "moving" in w.name)


def test_causal_output_ignores_later_inputs():
    layer, x = create_stack("residual", 1, return_sequences=True), Batch().x
    changed = tf.concat([x[:, :4], 50 * x[:, 4:]], axis=1)
    before, after = (layer(each, training=True) for each in (x, changed))
    assert_close(before[:, :4], after[:, :4])
    assert not np.allclose(before[:, 4:], after[:, 4:])


def test_stateful_chunks_match_whole_sequence():
    x = Batch(steps=9).x
    trained = ktc.DeepIndRNN(4, 1, "dense", return_sequences=True)
    trained(x, training=True)  # fills the table of per-timestep statistics
    expected = trained(x)
    layer = create_stack("dense", 1, batch=5, return_sequences=True, stateful=True)
    layer.set_weights(trained.get_weights())
    assert_close(tf.concat([layer(x[:, :2]), layer(x[:, 2:])], axis=1), expected)
    layer.reset_state()
    assert_close(layer(x), expected)


def test_stateful_stack_has_one_timestep_counter():
    layer, batch = create_stack(batch=5, return_sequences=True, stateful=True), Batch()
    for _ in range(2):
        layer(batch.x, mask=batch.mask)
    assert [tuple(each.shape) for each in layer.states] == [(5, 4), (5, 4), (5, 1)]
    assert_close(layer.states[-1], 2 * np.sum(batch.mask, axis=1, keepdims=True))


@pytest.mark.parametrize("length, magnitude", [(500, 2), (None, 1)])
def test_length_sets_bounds_and_top_layer_initialization(length, magnitude):
    keras.utils.set_random_seed(0)
    layer = ktc.DeepIndRNN(256, 2, length=length)
    layer.build((None, None if length else 500, 1))
    bottom, top = (
        read_weight(each.cell.recurrent_kernel) ** 500 for each in layer.recurrent_layers
    )
    assert (
        bottom.min() < 1e-3
        and top.min() > 0.499
        and 0.9 * magnitude < top.max() < 1.001 * magnitude
    )


def get_initial_weights(**options):
    """Return `(u, bias)` of the bottom layer and of the top layer of a new stack."""
    keras.utils.set_random_seed(0)
    layer = ktc.DeepIndRNN(1000, 2, **options)
    layer.build((None, None, 1))
    cells = (each.cell for each in layer.recurrent_layers)
    return [(read_weight(cell.recurrent_kernel), read_weight(cell.bias)) for cell in cells]


@pytest.mark.parametrize("length, max_time_constant", [(5000, 5000), (None, 100)])
def test_lower_layers_have_both_signs_and_log_uniform_time_constants(length, max_time_constant):
    (u, bias), (top, top_bias) = get_initial_weights(length=length)
    for sign in (-1, 1):
        log_time_constants = np.log(-1 / np.log(sign * u[sign * u > 0]))
        counts, _ = np.histogram(log_time_constants, 4, (np.log(0.5), np.log(max_time_constant)))
        assert counts.min() > 90 and counts.sum() == len(log_time_constants)
    assert bias.min() < -0.2 and bias.max() > 0.2
    assert top.min() >= 0 and not top_bias.any()


def test_biases_are_zero_without_batch_norm():
    assert not any(bias.any() for _, bias in get_initial_weights(length=5000, batch_norm=False))


def test_paper_initialization_is_uniform_positive_with_zero_biases():
    (u, bias), _ = get_initial_weights(length=5000, initialization="paper")
    assert np.histogram(u, 4, (0, 1.001))[0].min() > 200 and u.min() >= 0 and not bias.any()


@pytest.mark.parametrize("connection, depth", ARCHITECTURES)
def test_causal_inference_matches_training(connection, depth):
    keras.utils.set_random_seed(0)
    layer = ktc.DeepIndRNN(8, depth, connection, return_sequences=True, use_xla=False)
    x = np.random.default_rng(0).normal(size=(32, 12, WIDTH)).astype("float32")
    assert_close(layer(x, training=True), layer(x), 2e-2)


def test_short_build_length_does_not_overflow_on_long_inputs():
    layer = ktc.DeepIndRNN(16, 1, use_xla=False)
    layer(tf.ones([1, 5, 1]))
    assert np.isfinite(layer(tf.ones([1, 1000, 1]))).all()


def test_transition_layer_halves_width():
    layer = create_stack("dense", (2, 1), growth=3)
    assert [each.cell.units for each in layer.recurrent_layers] == [4, 12, 3, 12, 3, 5, 12, 3, 4]


def test_dropout_uses_one_mask_for_all_timesteps():
    layer = ktc.DeepIndRNN(32, 1, dropout=0.5, return_sequences=True, causal=False)
    dropped = layer(Batch().x, training=True).numpy() == 0
    is_active = (layer(Batch().x, training=True).numpy() != 0).any((0, 1))
    assert 0.3 < dropped[:, :, is_active].mean() < 0.7
    assert (dropped == dropped[:, :1])[:, :, is_active].all()


def test_weight_decay_excludes_undecayed_weights():
    layer, optimizer = create_stack(), keras.optimizers.AdamW(0.1, weight_decay=0.5)
    optimizer.exclude_from_weight_decay(layer.undecayed_weights)
    cell = layer.recurrent_layers[0].cell
    kernel, u = read_weight(cell.kernel), read_weight(cell.recurrent_kernel)
    optimizer.apply_gradients([(tf.zeros(w.shape), w) for w in layer.trainable_weights])
    assert_close([cell.kernel, cell.recurrent_kernel], [0.95 * kernel, u])


@pytest.mark.parametrize("compiled", [False, True])
def test_model_trains_with_implicit_mask_and_reloads(compiled, tmp_path):
    keras.utils.set_random_seed(0)
    ids = np.random.default_rng(0).integers(1, 3, (32, 6)) * (np.arange(6) < 4)
    stack = ktc.DeepIndRNN(8, 1 if compiled else 2, dropout=0.1, use_xla=False)
    layers = [keras.layers.Embedding(3, 4, mask_zero=True), stack]
    model = keras.Sequential([keras.Input((None,), dtype="int32"), *layers, keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.03), "mse", jit_compile=compiled)
    losses = model.fit(ids, ids[:, 3], epochs=15, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 3
    if not compiled:
        model.save(tmp_path / "model.keras")
        model, expected = keras.models.load_model(tmp_path / "model.keras"), model(ids[:, :4])
        assert_close(model(ids), expected)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"depth": 0}, "`depth`.*0"),
        ({"depth": (2, 2)}, r"`depth`.*\(2, 2\)"),
        ({"depth": 2, "connection": "skip"}, "`connection`.*'residual'.*'skip'"),
        ({"depth": 2, "growth": 4}, "`growth`.*dense"),
        ({"depth": 2, "dropout": 1}, "`dropout`.*1"),
        ({"depth": 2, "initialization": "zeros"}, "`initialization`.*'paper'.*'zeros'"),
    ],
)
def test_invalid_argument_error_names_parameter(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ktc.DeepIndRNN(4, **options)
