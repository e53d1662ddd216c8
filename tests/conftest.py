import os

import pytest
from hypothesis import HealthCheck, settings
from support import shared

import audiolake as al

os.environ["HF_HUB_OFFLINE"] = "1"  # or Hugging Face reports each dataset that it loads

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("seeded"), derandomize=False, max_examples=2000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["AUDIOLAKE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def librispeech(tmp_path_factory):
    """100 real utterances by 10 speakers. Shared between tests: never change it."""
    return al.ingest(
        shared("data/librispeech/test-other"), tmp_path_factory.mktemp("libri") / "store", jobs=1
    )


@pytest.fixture(scope="session")
def fsdd(tmp_path_factory):
    """3,000 real spoken digits at 8 kHz. Shared between tests: never change it."""
    return al.ingest(shared("data/fsdd/recordings"), tmp_path_factory.mktemp("fsdd") / "store", jobs=1)
