"""Fixtures that run a test on NumPy and, if it is installed, on TensorFlow."""

import importlib

import pytest

from keras_topiccells.decoding import Decoder
from tests.decoding.scripted import run_scripted_step


@pytest.fixture(scope="session", params=["numpy", "tensorflow"], name="framework")
def select_framework(request):
    return pytest.importorskip(request.param)


@pytest.fixture(scope="session", name="xp")
def import_namespace(framework):
    return importlib.import_module(f"keras_topiccells.backend.{framework.__name__}_namespace")


@pytest.fixture(scope="session", name="convert_array")
def get_array_converter(framework):
    return getattr(framework, "constant", None) or framework.asarray


@pytest.fixture(scope="session", name="create_decoder")
def get_decoder_factory(framework):
    if framework.__name__ == "numpy":
        return lambda: Decoder.from_step(run_scripted_step)
    return importlib.import_module("tests.decoding.keras_models").create_scripted_decoder


@pytest.fixture(scope="session", name="decoder")
def create_shared_decoder(create_decoder):
    return create_decoder()
