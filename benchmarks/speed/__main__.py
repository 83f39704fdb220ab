"""Time every interface beside its baselines, and print Markdown tables.

    python benchmarks/speed --data DATA --tfa-python PYTHON [SECTION ...] [--only TEXT]

A section is a module with a function `measure_rows(options)`; its docstring starts with its title.
"""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from table import print_table

SECTIONS = ["layers", "layers_fit", "memory", "cells", "cells_tfa", "decoding"]
SECTIONS += ["training", "generators", "commands", "scale"]
TFA_SECTIONS = {"cells_tfa", "decoding", "training"}

parser = argparse.ArgumentParser("speed", description=__doc__.splitlines()[0])
parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; by default all")
parser.add_argument("--data", type=Path, required=True, help="contains rnnlg/, e2e/ and commongen/")
parser.add_argument("--tfa-python", default=sys.executable, help="a Python that has tfa and torch")
parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "topiccells-speed"))
parser.add_argument("--only", default="", help="run the cases whose name contains this text")
parser.add_argument("--rounds", type=int, default=4, help="rounds per implementation")
parser.add_argument(
    "--in-process", action="store_true", help="run in this process, as for a profiler"
)
options = parser.parse_args()
if unknown := set(options.sections) - set(SECTIONS):
    parser.error(f"no section is called {min(unknown)!r}; choose from {', '.join(SECTIONS)}")

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
warnings.filterwarnings("ignore", ".*destroy the mask")  # from Keras 3's own RNN layer
for name in options.sections or SECTIONS:
    if options.in_process:
        section = importlib.import_module(name)
        print_table(section.__doc__.splitlines()[0].rstrip("."), section.measure_rows(options))
    else:  # one process per section, so that no section inherits another's memory or compilations
        python = options.tfa_python if name in TFA_SECTIONS else sys.executable
        flags = [f"--{key}={getattr(options, key)}" for key in ("data", "cache", "only", "rounds")]
        subprocess.run([python, Path(__file__).parent, name, "--in-process", *flags], check=True)
