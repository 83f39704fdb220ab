import subprocess
import sys
from pathlib import Path


def test_generation_path_does_not_import_slow_modules():
    program = """
import sys
import keras_topiccells.metrics
from keras_topiccells.text import acts, datasets, files, inventory, topic_encoder
from keras_topiccells.text.tokens import Tokenizer, Verbatim

files.read_rows([("a", "B.")])
acts.parse_act(files.read_inputs(["name[A]"])[0].input)
Tokenizer().join(["try", Verbatim("A"), "."])
slow = {"openpyxl", "narwhals", "pandas", "sacrebleu", "snowballstemmer", "regex", "urllib.request"}
slow |= {"keras_topiccells.text.learning", "keras_topiccells.text.readers.tables"}
assert not slow & sys.modules.keys(), slow & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(__file__).parents[2])
