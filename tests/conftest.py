import gc
import os
import uuid

import azurite
import pytest
import s3
import web_server
from hypothesis import HealthCheck, settings
from support import require, shared

import audiolake as al
from audiolake.audio import native

os.environ["HF_HUB_OFFLINE"] = "1"  # or Hugging Face reports each dataset that it loads
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # or torch spins while other tests hold the cores

SLOW_FIXTURES = {"s3_server", "azure_server", "website", "chromium", "librispeech", "fsdd"}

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


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests by what they need. Those of one server stay in one process, and share it."""
    for item in items:
        if "s3_server" in item.fixturenames:
            item.add_marker(pytest.mark.s3)
            item.add_marker(pytest.mark.xdist_group("s3"))
        elif "azure_server" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("azure"))
        if SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Keep Python's searches for garbage away from the libraries and tests that are now loaded for good."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def s3_server():
    require(s3.WEED.exists(), "SeaweedFS (`make test` installs it with micromamba)")
    with s3.serve() as server:
        yield server


@pytest.fixture
def proxy(s3_server):
    """A proxy that the environment points at for the length of one test."""
    with s3.Proxy(s3_server) as started, s3.environment(started):
        yield started


@pytest.fixture
def bucket(proxy):
    """The s3:// path of a new folder, reached through `proxy`."""
    return f"s3://{s3.BUCKET}/{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def azure_server():
    require(azurite.PROGRAM.exists(), "Azurite (`make test` installs it with npm)")
    with azurite.serve() as server:
        yield server


@pytest.fixture
def container(azure_server):
    """The az:// path of a new folder."""
    with azurite.environment(azure_server):
        yield f"az://{azurite.CONTAINER}/{uuid.uuid4().hex[:12]}"


@pytest.fixture
def website(tmp_path, monkeypatch):
    """An https:// server of the files in `website.folder`, whose certificate alone is trusted."""
    with web_server.Website(tmp_path) as started:
        monkeypatch.setenv("SSL_CERT_FILE", str(started.certificate))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("AUDIOLAKE_SIGNED_URLS", "")
        yield started


@pytest.fixture(params=["portable", "avx2"])
def core_path(request):
    """Make the native core take each of its paths in turn."""
    require(native.core, "the native core")
    before = native.core.path()
    if not native.core.use_path(request.param):
        pytest.skip(f"this machine has no {request.param}")
    yield
    native.core.use_path(before)
