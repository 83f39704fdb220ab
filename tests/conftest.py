import gc
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
gc.set_threshold(100_000)  # tracing makes so many objects that frequent collection is slow


@pytest.fixture(scope="session")
def shared_data():
    """The directory of public data sets beside the checkout."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return directory
