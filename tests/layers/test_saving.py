import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import keras_topiccells as ktc
from keras_topiccells.backend.compat import KERAS_3, list_sublayers
from tests import zoo
from tests.zoo import assert_close, keras, layers

# Importing the package, without using any of its names, must be enough for `load_model`.
RELOAD_SCRIPT = """
import sys
import keras_topiccells
import numpy as np
import tensorflow as tf

directory = sys.argv[1]
model = tf.keras.models.load_model(f"{directory}/model.keras")
bundle = tf.keras.models.load_model(f"{directory}/bundle.keras")
x, ids, action, topics = np.load(f"{directory}/inputs.npz").values()
before = bundle["inference"]([ids, action, topics])
bundle["training"].train_on_batch([ids, action, topics], np.ones(before.shape))
after = [bundle[name]([ids, action, topics]) for name in ("training", "inference")]
np.savez(f"{directory}/outputs.npz", model([x, action, topics]), before, *after)
"""


def create_model_with_all_layers():
    x, action, topics = keras.Input((None, 3)), keras.Input((5,)), keras.Input((3, 2))
    deep, tat = zoo.KINDS["deep action"](), zoo.KINDS["tat"]()
    gate = ktc.ReadingGate(5, w_hr=tf.Variable(tf.ones([3, 5])))
    attention = ktc.TopicAttention(6, layers.Dense(6), v=tf.Variable(tf.ones([6])))
    outputs = [
        ktc.ElmanRNN(3, 2, activation="relu", use_bias=False, go_backwards=True)(x),
        layers.Bidirectional(ktc.IndRNN.for_length(3, 10, recurrent_min=0.2, dropout=0.1))(x),
        ktc.SCLSTM(3, gate=gate, alpha=0.9, use_bias=True, penalty=0.5)([x, action]),
        ktc.MTALSTM(3, attention=attention, max_topics=7, activation="softsign")([x, topics]),
        ktc.FusedRNN(deep)(x, deep.initial_state(action)),
        layers.RNN(tat)(
            x, initial_state=tat.initial_state(topics, inner_state=ktc.TopicAverage([4, 4])(topics))
        ),
    ]
    return zoo.randomize_weights(keras.Model([x, action, topics], layers.Concatenate()(outputs)))


def create_decoder_bundle():
    """Bundle a training and an inference model, whose separate wrappers share their weights."""
    cell, gate, attention = zoo.create_sclstm(), ktc.ReadingGate(5), ktc.TopicAttention(3)
    embedding, output_layer, models = layers.Embedding(9, 3), layers.Dense(2), {}
    for name, rnn_class in (("training", ktc.FusedRNN), ("inference", layers.RNN)):
        inputs = [keras.Input((None,), dtype="int32"), keras.Input((5,)), keras.Input((3, 2))]
        inner = ktc.ActionWrapper(cell, gate)
        wrapper = zoo.create_mta(inner, attention=attention)
        state = wrapper.initial_state(inputs[2], inner_state=inner.initial_state(inputs[1]))
        output = rnn_class(wrapper)(embedding(inputs[0]), initial_state=state)
        models[name] = keras.Model(inputs, output_layer(output))
    zoo.randomize_weights(models["training"]).compile(
        keras.optimizers.SGD(0.1, momentum=0.9), "mse"
    )
    return ktc.Bundle(**models)


def test_models_reload_in_new_process_and_resume_training(tmp_path):
    model, bundle, batch = create_model_with_all_layers(), create_decoder_bundle(), zoo.Batch()
    inputs = [np.arange(20).reshape(5, 4) % 9, batch.action.numpy(), batch.topics.numpy()]
    bundle["training"].train_on_batch(inputs, np.ones((5, 2)))
    model.save(tmp_path / "model.keras")
    bundle.save(tmp_path / "bundle.keras")
    np.savez(tmp_path / "inputs.npz", batch.x, *inputs)
    subprocess.run([sys.executable, "-c", RELOAD_SCRIPT, tmp_path], check=True)

    expected = [model([batch.x.numpy(), *inputs[1:]]), bundle["inference"](inputs)]
    bundle["training"].train_on_batch(inputs, np.ones((5, 2)))
    expected += [bundle["inference"](inputs)] * 2
    assert not np.allclose(expected[1], expected[2], atol=1e-3)
    assert_close(list(np.load(tmp_path / "outputs.npz").values()), expected)


def reload_model(model, directory):
    model.save(directory / "model.keras")
    return keras.models.load_model(directory / "model.keras")


def create_model_with_internal_layers(kind):
    """Return a built model whose layer creates its own Dense layers, and inputs for it."""
    if kind == "tokens":
        model = ktc.EncoderDecoder(ktc.ElmanCell(4), ktc.ElmanCell(6), 8, 8, embedding_size=4)
        inputs = [np.array([[3, 6, 1], [5, 2, 0]]), np.array([[7, 5], [6, 0]])]
    else:
        deep = ktc.DeepIndRNN(4, 1, kind, causal=kind == "plain")
        model, inputs = keras.Sequential([keras.Input((None, 3)), deep]), zoo.Batch().x
    model(inputs)
    return model, inputs


def list_internal_layers(model):
    sublayers = list_sublayers(model, recursive=True)
    return [each for each in sublayers if isinstance(each, layers.Dense | layers.Embedding)]


@pytest.mark.skipif(not KERAS_3, reason="Keras 2 has no quantization")
@pytest.mark.filterwarnings("ignore:.*quantiz")
@pytest.mark.parametrize(
    "kind, mode",
    [("residual", "int8"), ("plain", "float8"), ("tokens", "int8"), ("tokens", "int4")],
)
def test_quantized_internal_layers_reload_twice(kind, mode, tmp_path):
    model, inputs = create_model_with_internal_layers(kind)
    model.quantize(mode)
    bundle = reload_model(ktc.Bundle(model=reload_model(model, tmp_path)), tmp_path)
    assert {each.quantization_mode for each in list_internal_layers(bundle)} == {mode}
    assert_close(bundle["model"](inputs), model(inputs))


@pytest.mark.skipif(not KERAS_3, reason="Keras 2 has no quantization or LoRA")
@pytest.mark.parametrize("kind", ["residual", "tokens"])
def test_each_internal_layer_keeps_its_quantization_or_lora(kind, tmp_path):
    model, inputs = create_model_with_internal_layers(kind)
    first, *_, last = list_internal_layers(model)
    first.enable_lora(2, b_initializer="ones")
    last.quantize("int8")
    loaded = reload_model(model, tmp_path)
    settings = [(each.lora_rank, each.quantization_mode) for each in list_internal_layers(loaded)]
    assert settings == [(2, None), *[(None, None)] * (len(settings) - 2), (None, "int8")]
    assert_close(loaded(inputs), model(inputs))


def test_bundle_keeps_sharing_after_two_reloads(tmp_path):
    x, cell, batch = keras.Input((None, 3)), layers.GRUCell(4), zoo.Batch()
    bidirectional = layers.Bidirectional(ktc.ElmanRNN(2))
    outputs = [layers.RNN(cell)(x), layers.RNN(cell, go_backwards=True)(x), bidirectional(x)]
    model = zoo.randomize_weights(keras.Model(x, outputs))
    bundle = ktc.Bundle(model=model, part=keras.Model(x, outputs[2]), cell=cell)
    loaded = reload_model(reload_model(bundle, tmp_path), tmp_path)
    assert len(loaded.trainable_weights) == 3 + 2 * 3
    assert_close(
        [loaded["model"](batch.x), loaded["part"](batch.x)],
        [model(batch.x), bidirectional(batch.x)],
    )


def test_variable_shared_by_two_gates_stays_shared(tmp_path):
    variable = tf.Variable(tf.random.normal([3, 5]))
    cells = [
        zoo.build_cell(ktc.ActionWrapper(zoo.create_sclstm(), ktc.ReadingGate(5, variable)))
        for _ in "ab"
    ]
    loaded = reload_model(ktc.Bundle(a=cells[0], b=cells[1]), tmp_path)
    assert loaded["a"].gate.w_wr is loaded["b"].gate.w_wr
    assert_close(loaded["a"].gate.w_wr.kernel, variable)


def test_reloaded_indrnn_cell_matches_layer(tmp_path):
    model, x = (
        keras.Sequential([keras.Input((None, 3)), ktc.IndRNN.for_length(4, 6)]),
        zoo.Batch().x,
    )
    cell, state = reload_model(model, tmp_path).layers[0].cell, [tf.zeros([5, 4])]
    for step in tf.unstack(x, axis=1):
        output, state = cell(step, state)
    assert_close(output, model(x))


def test_unbuilt_layer_keeps_cell_options_in_config():
    layer = ktc.SCLSTM(3, alpha=0.2, kernel_initializer=keras.initializers.Constant(2.0))
    copy = ktc.SCLSTM.from_config(layer.get_config())
    copy.build([(None, None, 2), (None, 5)])
    assert copy.cell.alpha == (0.2,)
    assert_close(copy.cell.cell.kernel, np.full((2, 12), 2))


def test_invalid_bundle_argument_error_names_parameter():
    with pytest.raises(TypeError, match="`decoder` must be a Keras"):
        ktc.Bundle(decoder=len)
    with pytest.raises(KeyError, match="contains cell; got 'gate'"):
        ktc.Bundle(cell=zoo.create_sclstm())["gate"]
