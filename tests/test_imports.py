import subprocess
import sys

import pytest


def test_packages_import_only_their_dependencies():
    program = """
import sys, keras_topiccells as ktc
import keras_topiccells.text.files
assert not {"tensorflow", "matplotlib"} & sys.modules.keys()
import tensorflow as tf
assert tf.keras.utils.get_registered_object("keras_topiccells>EncoderDecoder")
ktc.IndRNN
assert not {"sacrebleu", "keras_topiccells.models.generator"} & sys.modules.keys()
assert ktc.metrics.bleu and ktc.models.load is ktc.load
assert "keras_topiccells.training" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    "statement",
    [
        "from keras_topiccells.decoding import Item",  # a package without TensorFlow
        "from keras_topiccells.cells import IndRNNCell",  # a package that imports TensorFlow
        "import keras_topiccells.training.losses",  # a module does, after its package is imported
    ],
)
def test_submodule_import_registers_layers(statement):
    program = f"""
import sys, keras_topiccells.metrics
assert "tensorflow" not in sys.modules
{statement}
import tensorflow as tf
for name in ("FusedRNN", "MTAWrapper", "Bundle", "EncoderDecoder"):
    assert tf.keras.utils.get_registered_object("keras_topiccells>" + name), name
"""
    subprocess.run([sys.executable, "-c", program], check=True)
