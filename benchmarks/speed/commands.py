"""Each command as a whole process, startup and compilation included."""

import subprocess
import sys
import tempfile
from pathlib import Path

import timing
from generators_models import get_data_paths, get_model_path
from table import Row


def measure_rows(options):
    def time_process(*arguments, rounds=1):
        def run_process():
            subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

        return timing.time_interleaved({"process": run_process}, rounds)["process"]

    import_seconds = time_process("-c", "import tensorflow", rounds=2)
    acts, topics = (get_model_path(name, options) for name in ("restaurant", "commongen"))
    train, valid, test = (
        get_data_paths("restaurant", s, options)[0] for s in ("train", "valid", "test")
    )
    with tempfile.TemporaryDirectory() as directory:
        out = Path(directory, "model.keras")
        for case, arguments in {
            "--help": ["--help"],
            "generate, one act": ["generate", acts, "inform(name=Ragazza; food=pizza)"],
            "generate, three topics": ["generate", topics, "dog, ball, park"],
            "evaluate, restaurant": ["evaluate", acts, test],
            "train, restaurant": ["train", train, "--valid", valid, "--out", out],
            "demo": ["demo"],
        }.items():
            if options.only in case:
                elapsed = time_process("-m", "keras_topiccells", *arguments)
                note = f"a bare `import tensorflow` takes {import_seconds:.1f} s"
                yield Row(case, elapsed, note=note if arguments[0] in ("train", "demo") else "")
