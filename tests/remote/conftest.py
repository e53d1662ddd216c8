import uuid
from pathlib import Path

import pytest
import s3
from support import require


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep this folder's tests in one process, so that they share one server."""
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.xdist_group("s3"))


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
