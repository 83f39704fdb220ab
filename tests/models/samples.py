"""Format 1 files that 0.3.0 saved, with its results. Never regenerate them with later code.

Together they use every JSON field and weight name. Their training data is model-written.
"""

import json
from pathlib import Path

SAMPLE_NAMES = ["acts-deep", "topics-mta", "topics-tat-long", "topics-tav-chinese"]


def get_sample_path(name):
    return Path(__file__).parent / "saved" / f"{name}-1.keras"


def read_recorded_results(name):
    return json.loads(get_sample_path(name).with_suffix(".json").read_text("utf-8"))
