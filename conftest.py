import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real documents and model outputs, which their licences keep out of the repository."""
    if not os.environ.get("TRACEMILL_DATA"):
        pytest.skip("TRACEMILL_DATA is not set")
    return Path(os.environ["TRACEMILL_DATA"])
