"""Keras files that 0.3.0 saved, with its outputs. Never regenerate them with later code.

Together they hold every registered class, and a non-default value for each config field.
Keras 2.15 and 3.13 wrote them; Keras 3.13 cannot load the initializers of later versions.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import keras_topiccells as ktc

keras = tf.keras
GENERATION = 2 if hasattr(keras.layers, "AbstractRNNCell") else 3
INPUTS = {
    "x": np.sin(np.arange(24, dtype="float32")).reshape(2, 4, 3),
    "action": np.array([[1, 0, 1, 1, 0], [0, 1, 1, 0, 1]], "float32"),
    "topics": np.cos(np.arange(12, dtype="float32")).reshape(2, 3, 2),
    "source": np.array([[3, 6, 1], [5, 2, 0]]),
    "target": np.array([[7, 5, 4], [6, 4, 0]]),
}
INPUTS["x"][1, 2] = 0  # a masked timestep


def get_path(name, suffix):
    return Path(__file__).parent / "saved" / f"{name}-0.3.0-keras{GENERATION}{suffix}"


def run_model(name, model):
    """Return the outputs and the total regularization loss as a flat list of arrays."""
    x, action, topics, source, target = map(tf.constant, INPUTS.values())
    if name == "bundle":
        outputs = [model[key]([x, action]) for key in ("fused", "stock")]
        outputs += [model["tokens"]([source, target]), model["features"](x)]
    else:
        inputs = x if name == "deep" else [x, action, topics]
        call_count = 1 if name == "cells" else 2  # the others have stateful layers
        outputs = [model(inputs) for _ in range(call_count)] + [sum(model.losses)]
    return [np.asarray(output) for output in tf.nest.flatten(outputs)]


def assert_saved_outputs(name, model):
    with np.load(get_path(name, ".npz")) as expected:
        for output, expected_output in zip(run_model(name, model), expected.values(), strict=True):
            np.testing.assert_allclose(output, expected_output, rtol=1e-4, atol=1e-5)


def read_config_fields(path):
    """Return the (class, field, JSON value) triples of this package's classes in a file."""
    fields = set()

    def collect_fields(entry):
        class_name = str(entry.get("registered_name"))
        if class_name.startswith("keras_topiccells>") and "Bundle" not in class_name:
            for field, value in entry["config"].items():
                if field != "name":
                    fields.add((class_name, field, json.dumps(value, sort_keys=True)))
            return class_name
        if entry.get("module") in ("keras.regularizers", "keras.constraints"):
            return [entry["class_name"], entry["config"]]
        return entry.get("class_name", entry)  # Keras's other configs vary with its version

    with zipfile.ZipFile(path) as archive:
        json.loads(archive.read("config.json"), object_hook=collect_fields)
    return fields


@pytest.mark.parametrize("name", ["cells", "named", "deep", "bundle"])
def test_saved_model_keeps_outputs_and_config(name, tmp_path):
    model = keras.models.load_model(get_path(name, ".keras"))
    model.save(tmp_path / "copy.keras")
    saved_fields = read_config_fields(get_path(name, ".keras"))
    assert saved_fields
    assert not saved_fields - read_config_fields(tmp_path / "copy.keras")
    assert_saved_outputs(name, model)
    if name == "bundle":
        assert isinstance(model, ktc.Bundle)
        assert model["fused"].layers[-1].cell.gate is model["stock"].layers[-1].cell.gate


def test_saved_weights_file_restores_outputs():
    model = keras.models.load_model(get_path("cells", ".keras"))
    model.set_weights([np.zeros_like(weight) for weight in model.get_weights()])
    model.load_weights(str(get_path("cells", ".weights.h5")))
    assert_saved_outputs("cells", model)
