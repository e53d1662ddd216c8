"""Storage on real S3 and Azure servers. The oracles are a local disk and a client of the tests' own."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath

import pytest
import s3
from hypothesis import given
from hypothesis import strategies as st
from support import python

from audiolake.base.errors import UsageError
from audiolake.base.files import aws, clouds, object_files, storage
from audiolake.base.files.storage import RemoteError

DATA = random.Random(0).randbytes(300_000)


@pytest.fixture(
    params=[
        "disk",
        pytest.param("bucket", marks=[pytest.mark.slow, pytest.mark.s3, pytest.mark.xdist_group("s3")]),
        pytest.param("container", marks=[pytest.mark.slow, pytest.mark.xdist_group("azure")]),
    ]
)
def folder(request, tmp_path):
    return str(tmp_path / "folder") if request.param == "disk" else request.getfixturevalue(request.param)


@pytest.fixture
def impatient(bucket, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "3")
    monkeypatch.setenv("AUDIOLAKE_S3_TIMEOUT", "1")
    storage.write(f"{bucket}/data", DATA)
    return f"{bucket}/data"


def key(path):
    return path.split("/", 3)[3]


@pytest.mark.parametrize("name", ["plain", "a b+c%20#?[é]*'&=;.wav"])
def test_reads_equal_slices(folder, name):
    path = storage.join(folder, "sub", name)
    storage.write(path, DATA)
    for offset in (0, 1, 299_999, 300_000, 400_000):
        for size in (0, 1, 70_000, 500_000, None):
            assert storage.read(path, offset, size) == DATA[offset:][:size]
    assert storage.stat(path).size == len(DATA)
    assert abs(storage.stat(path).mtime / 1e9 - time.time()) < 120
    assert storage.listing(storage.join(folder, "sub")) == ([], [name])


def test_empty_and_missing_files(folder):
    storage.write(f"{folder}/sub/empty", b"")
    assert storage.read(f"{folder}/sub/empty") == storage.read(f"{folder}/sub/empty", 0, 9) == b""
    assert storage.stat(f"{folder}/none") is storage.stat(f"{folder}/sub") is None
    for reader in (storage.read, storage.open_file):
        with pytest.raises(FileNotFoundError):
            reader(f"{folder}/none")
    storage.remove(f"{folder}/none")


def test_folders_are_listed_walked_moved_and_removed(folder):
    names = ["a/x/1", "a/x/2", "a/y", "ab/1", "top"]
    for name in names:
        storage.write(f"{folder}/{name}", name.encode())
    assert list(storage.walk(folder)) == [
        (folder, ["a", "ab"], ["top"]),
        (f"{folder}/a", ["x"], ["y"]),
        (f"{folder}/a/x", [], ["1", "2"]),
        (f"{folder}/ab", [], ["1"]),
    ]
    assert dict(storage.files_under(folder)) == {name: storage.stat(f"{folder}/{name}") for name in names}
    assert [storage.is_folder(f"{folder}/{name}") for name in ("a", "top", "to")] == [True, False, False]
    assert storage.read(f"{folder}/a/./x/..//y") == b"a/y"

    storage.move(f"{folder}/a", f"{folder}/new/b")
    storage.move(f"{folder}/top", f"{folder}/new/top")
    assert storage.read(f"{folder}/new/b/x/2") == b"a/x/2"
    storage.remove_tree(f"{folder}/new/b")
    assert sorted(dict(storage.files_under(folder))) == ["ab/1", "new/top"]


def test_a_listing_goes_on_past_its_first_page(bucket, s3_server):
    names, client = [f"{i:04d}" for i in range(1005)], s3.client(s3_server)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda name: client.put(f"{key(bucket)}/{name}", b""), names))
    assert storage.listing(bucket)[1] == [name for name, _ in storage.files_under(bucket)] == names
    storage.remove_tree(bucket)
    assert not list(storage.files_under(bucket))


def test_a_failed_move_leaves_the_source_and_no_target(impatient, bucket, proxy):
    for name in ("audio/1", "audio/2", "manifest"):
        storage.write(f"{bucket}/from/{name}", b"x")
    proxy.fail("500", 3, "to/manifest", "PUT")
    with pytest.raises(RemoteError):
        storage.move(f"{bucket}/from", f"{bucket}/to")
    assert [len(list(storage.files_under(f"{bucket}/{side}"))) for side in ("from", "to")] == [3, 0]


def test_a_file_appears_whole_or_not_at_all(folder):
    with pytest.raises(ZeroDivisionError), storage.create(f"{folder}/file") as file:
        file.write(DATA * 40)
        assert storage.stat(f"{folder}/file") is None
        raise ZeroDivisionError
    assert storage.listing(folder) == ([], [])


@pytest.mark.parametrize(
    "fault, step", [("500", "partNumber=2"), ("reset", "partNumber"), ("lost", r"\?uploadId")]
)
def test_a_large_upload_outlasts_a_fault(bucket, proxy, s3_server, fault, step):
    proxy.fail(fault, 1, step, "PUT|POST")
    with storage.create(f"{bucket}/large") as file:
        file.write(DATA * 32)
    assert any(request.fault for request in proxy.requests)
    assert s3.client(s3_server).get(f"{key(bucket)}/large").bytes() == DATA * 32


def test_an_open_file_acts_as_a_local_one(bucket):
    storage.write(f"{bucket}/data", DATA)

    @given(st.lists(st.tuples(st.none() | st.integers(0, len(DATA)), st.integers(0, 150_000)), max_size=6))
    def check(steps):
        at = 0
        with storage.open_file(f"{bucket}/data") as file:
            for place, count in steps:
                at = at if place is None else file.seek(place)
                assert file.read(count) == DATA[at : at + count]
                at = min(at + count, len(DATA))

    check()


def test_small_reads_in_order_share_a_few_requests(bucket, proxy):
    storage.write(f"{bucket}/data", DATA * 20)
    with storage.open_file(f"{bucket}/data") as file:
        assert b"".join(iter(lambda: file.read(10_000), b"")) == DATA * 20
    assert len(proxy.matching(method="GET")) <= 6 and proxy.bytes() == len(DATA) * 20


def test_threads_keep_64_requests_in_flight(bucket, proxy):
    storage.write(f"{bucket}/data", DATA)
    proxy.latency, together = 1.5, threading.Barrier(64)

    def read(index):
        together.wait()
        return storage.read(f"{bucket}/data", 1000 * index, 1000)

    with ThreadPoolExecutor(64) as threads:
        assert b"".join(threads.map(read, range(64))) == DATA[:64_000]
    assert proxy.most_in_flight == 64


@pytest.mark.parametrize("fault", ["timeout", "reset", "500", "throttle", "short"])
def test_a_fault_is_retried_up_to_the_limit_then_raised_by_name(impatient, proxy, fault):
    proxy.fail(fault, 2)
    assert storage.read(impatient, 5, 200_000) == DATA[5:200_005]

    proxy.reset()
    proxy.fail(fault, 99)
    with pytest.raises(RemoteError, match=f"{impatient}: .*3 times.*AWS_MAX_ATTEMPTS"):
        storage.read(impatient, 5, 200_000)
    assert len(proxy.requests) == 3


@pytest.mark.parametrize("fault", ["reset", "throttle", "lost"])
def test_every_kind_of_request_is_retried(bucket, proxy, fault):
    proxy.fail(fault, 99, method="", every=2)
    for name in "ab":
        storage.write(f"{bucket}/{name}", b"x")
    assert storage.stat(f"{bucket}/a").size == 1
    storage.remove(f"{bucket}/a")
    assert storage.listing(bucket) == ([], ["b"])
    assert sum(bool(request.fault) for request in proxy.requests) == 4


def test_a_request_is_sent_ten_times_by_default(bucket, proxy, monkeypatch):
    monkeypatch.setattr(clouds, "LONGEST_PAUSE", 0.06)
    proxy.fail("throttle", 99)
    with pytest.raises(RemoteError, match="503 SlowDown, 10 times"):
        storage.read(f"{bucket}/data")
    assert len(proxy.requests) == 10


def test_pauses_double_up_to_the_stated_limit(monkeypatch):
    pauses = []
    monkeypatch.setattr(clouds, "time", type("Clock", (), {"sleep": pauses.append}))
    for attempt in range(1, 10):
        clouds.pause(attempt)
    assert pauses[:8] == sorted(pauses[:8]) and 11 < sum(pauses) < 23


def test_a_refusal_that_is_cut_short_is_asked_for_again(bucket, proxy):
    storage.write(f"{bucket}/data", DATA)
    proxy.fail("short")
    assert storage.read(f"{bucket}/data", len(DATA), 5) == b""
    proxy.fail("short")
    with pytest.raises(FileNotFoundError):
        storage.read(f"{bucket}/absent")
    assert len(proxy.matching(method="GET")) == 4


CHILDREN = """
import multiprocessing, random, sys
from audiolake.base.files import storage
from audiolake.base.errors import UsageError

path, data = sys.argv[2], random.Random(0).randbytes(300_000)

def read(size):
    for offset in range(0, 300_000, 15_000):
        assert storage.read(path, offset, size) == data[offset : offset + size]

def child(size):
    read(size)
    assert storage.read(path, 7) == data[7:] and storage.read(path, 300_000, 5) == b""
    assert storage.stat(path).size == len(data) and storage.stat(path + "x") is None
    try:
        storage.write(path + "-new", b"")
    except UsageError as error:
        print(error)

if __name__ == "__main__":
    read(20_001)
    context = multiprocessing.get_context(sys.argv[1])
    children = [context.Process(target=child, args=(20_002 + i,)) for i in (0, 1)]
    for process in children:
        process.start()
    read(20_001)
    for process in children:
        process.join(60)
        process.kill()
        assert process.exitcode == 0
    read(20_001)
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_open_their_own_connections_and_retry(bucket, proxy, tmp_path, method):
    storage.write(f"{bucket}/data", DATA)
    for fault in ("500", "short", "reset"):
        proxy.fail(fault, 3, every=23)
    (tmp_path / "script.py").write_text(CHILDREN)
    run = f"import runpy; runpy.run_path({str(tmp_path / 'script.py')!r}, run_name='__main__')"

    printed = python(run, method, f"{bucket}/data")

    assert ("'spawn'" in printed) == (method == "fork")  # a write is refused there, where it would hang
    readers = {}  # each process is known by the size of its reads
    for request in proxy.requests:
        if request.range and 20_000 < (size := request.range[1] - request.range[0]) < 20_004:
            readers.setdefault(request.connection, set()).add(size)
    assert set(map(frozenset, readers.values())) == {frozenset([20_001 + i]) for i in range(3)}


def test_holders_take_turns(folder, monkeypatch):
    monkeypatch.setattr(object_files, "LEASE_SECONDS", 3)
    events = []

    def work(seconds):
        with storage.locked(f"{folder}/job"):
            events.append("in")
            assert storage.listing(f"{folder}/job") == ([], [])
            time.sleep(seconds.pop())
            events.append("out")

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, [[0, 0, 4 if storage.is_remote(folder) else 0.2]] * 3))  # outlasts one lease
    assert events == ["in", "out"] * 3
    assert not list(storage.files_under(folder))


def test_a_dead_holders_lease_runs_out(bucket, monkeypatch, caplog):
    code = """import os, sys; from audiolake.base.files import storage
with storage.locked(sys.argv[1]): os._exit(0)"""
    python(code, bucket)
    monkeypatch.setattr(object_files, "LEASE_SECONDS", 0.3)
    with storage.locked(bucket):
        assert "held by another run" in caplog.text


def test_paths_are_tidied_or_refused():
    assert storage.absolute("s3://bucket/a//b/") == storage.absolute(PurePosixPath("s3://bucket/a/b"))
    assert storage.absolute("s3://bucket/a//b/") == "s3://bucket/a/b"
    assert storage.join("/store", "s3://bucket/a.tar") == "s3://bucket/a.tar"
    assert storage.join("s3://bucket/store", "/a.tar") == "/a.tar"
    for path in ("s3://", "s3://me:hunter2@bucket/x", "s3://me:hunter2/x@bucket", "gs://me:hunter2@bucket"):
        with pytest.raises(UsageError, match="s3://BUCKET") as caught:
            storage.absolute(path)
        assert "hunter2" not in str(caught.value)


def test_a_profile_supplies_keys_and_endpoint(impatient, proxy, tmp_path, monkeypatch):
    (tmp_path / "keys").write_text(f"[lab]\naws_access_key_id={s3.KEY_ID}\naws_secret_access_key={s3.SECRET}")
    (tmp_path / "config").write_text("[profile lab]\nregion=eu-west-1\nendpoint_url=http://127.0.0.1:1")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert storage.read(impatient) == DATA  # the endpoint in the environment comes first

    monkeypatch.delenv("AWS_ENDPOINT_URL")
    access = aws.access(impatient)
    assert (access.endpoint, access.region) == ("http://127.0.0.1:1", "eu-west-1")
    assert s3.SECRET not in repr(access.keys(impatient))


def test_without_credentials_no_metadata_service_is_asked(bucket, proxy, monkeypatch):
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", proxy.endpoint)  # where the clients would ask, if they did
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", proxy.endpoint)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    with pytest.raises(RemoteError, match="no AWS credentials"):
        storage.stat(f"{bucket}/x")
    assert not proxy.requests


def test_refusals_are_not_retried_and_say_what_to_check(bucket, proxy, monkeypatch):
    with pytest.raises(RemoteError, match=r"s3://no-bucket/x: .*NoSuchBucket.*bucket's name"):
        storage.listing("s3://no-bucket/x")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(RemoteError, match=r"403 SignatureDoesNotMatch\. Check the AWS credentials"):
        storage.read(f"{bucket}/x")
    assert len(proxy.requests) == 2
