"""The commit log beside other programs, other writers, forks and odd file systems."""

import errno
import json
import os
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable
from support import python, write_audio

import audiolake as al
from audiolake.base.errors import DataError, UsageError
from audiolake.store import log

pytestmark = pytest.mark.slow


def records(folder, ids):
    for seed, id in enumerate(ids):
        write_audio(folder / f"in/{id}.wav", 0.1, seed=seed)
    return [{"id": id, "audio": str(folder / f"in/{id}.wav"), "language": id[0], "text": id} for id in ids]


@pytest.fixture
def data(tmp_path):
    al.ingest(records(tmp_path, ["a1", "a2", "b1"]), tmp_path / "store", partition_by="language", jobs=1)
    return al.ingest(records(tmp_path, ["a3", "b2", "b3"]), tmp_path / "store", jobs=1)


def entry(data, version):
    return Path(data.path, f"manifest/_delta_log/{version:020d}.json")


def actions(data, version, kind):
    lines = map(json.loads, entry(data, version).read_text().splitlines())
    return [line[kind] for line in lines if kind in line]


def commit_by_hand(data, *lines):
    entry(data, data.version + 1).write_text("".join(json.dumps(line) + "\n" for line in lines))


def ids(data):
    return sorted(data.sql("select id from manifest")["id"])


@pytest.mark.parametrize("feature", ["deletionVectors", "columnMapping", "v2Checkpoint", "madeUpFeature"])
def test_a_reader_feature_is_refused_by_name(data, feature):
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    commit_by_hand(data, {"protocol": protocol | {"readerFeatures": [feature], "writerFeatures": [feature]}})
    for command in (lambda: al.open(data.path), lambda: data.vacuum(0), lambda: data.delete("true")):
        with pytest.raises(DataError, match=f"{feature}.*--version"):
            command()
    assert len(ids(al.open(data.path, 2))) == 6


def test_column_mapping_of_the_older_protocol_is_refused_by_name(data):
    (metadata,) = actions(data, 0, "metaData")
    schema, numbers = json.loads(metadata["schemaString"]), iter(range(1, 99))

    def map_columns(struct):
        for field in struct["fields"]:
            mapping = {"id": next(numbers), "physicalName": field["name"]}
            field["metadata"] = {f"delta.columnMapping.{key}": value for key, value in mapping.items()}
            if "fields" in field["type"]:
                map_columns(field["type"])

    map_columns(schema)
    metadata["schemaString"] = json.dumps(schema)
    metadata["configuration"]["delta.columnMapping.mode"] = "name"
    commit_by_hand(data, {"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}}, {"metaData": metadata})
    with pytest.raises(DataError, match="columnMapping"):
        al.open(data.path)


def test_times_without_a_zone_are_a_feature_that_is_read(data):
    data.update(seen="timestamp '2020-01-02 03:04:05'")
    assert al.open(data.path).sql("select distinct year(seen) from manifest").rows() == [(2020,)]


def test_commits_by_deltalake_are_listed_and_vacuumed(data):
    folder = Path(data.path, "manifest")
    table = DeltaTable(folder)
    table.optimize.compact()
    table.delete("id = 'a1'")
    stranger = folder / "language=a/part-00000-of-a-running-writer-c000.snappy.parquet"
    stranger.write_bytes(b"")
    data = (
        al.open(data.path).update(text="'new'", where="id = 'b1'").update(text="'newer'", where="id = 'b1'")
    )
    operations = ["create", "ingest", "ingest", "optimize", "delete", "update", "update"]
    assert [(commit["version"], commit["operation"]) for commit in data.history()] == [*enumerate(operations)]

    data.vacuum(0)
    assert set(folder.glob("*=*/*.parquet")) == {*map(Path, data.files()), stranger}
    assert ids(data) == sorted(pl.read_delta(str(folder))["id"]) == ["a2", "a3", "b1", "b2", "b3"]
    assert data.verify(deep=True, jobs=1).ok


def test_a_commit_with_no_statistics_and_no_commit_info(data):
    add = actions(data, 1, "add")[0]
    del add["stats"]
    commit_by_hand(data, {"add": add})
    data = al.open(data.path)
    assert (len(data), data.history()[-1]["operation"]) == (6, "unknown")
    assert data.delete("id = 'b3'").vacuum(0).kept == {4: "latest"}
    assert data.verify(jobs=1) == (5, [])


def test_history_keeps_its_numbers_when_a_commit_lands_meanwhile(data, monkeypatch):
    open_table, other = log._open, al.open(data.path)

    def open_then_commit(root, version):
        table = open_table(root, version)
        monkeypatch.undo()
        other.delete("id = 'a1'")
        return table

    monkeypatch.setattr(log, "_last_read", None)
    monkeypatch.setattr(log, "_open", open_then_commit)
    listed = [(commit["version"], commit["operation"]) for commit in data.history()]
    assert other.version == 3
    assert listed == [(0, "create"), (1, "ingest"), (2, "ingest")]


@pytest.mark.parametrize("version", [-1, "-1", 3, 2**70, 1.5, float("nan"), [1], "", "latest"])
def test_a_bad_version_is_a_usage_error(data, version):
    for command in (lambda v: al.open(data.path, v), data.restore, data.diff, lambda v: data.tag("x", v)):
        with pytest.raises(UsageError, match=r"versions are 0 to 2|whole number|no tag"):
            command(version)


FORKED = """
import os, signal, sys, audiolake as al, deltalake
store = sys.argv[1]
exec(sys.argv[2])
if not os.fork():
    signal.alarm(120)
    try:
        print(len(al.open(store)), flush=True)
    except al.UsageError as error:
        print(error, flush=True)
    os._exit(0)
assert os.wait()[1] == 0
"""


@pytest.mark.parametrize(
    "parent, expected",
    [("", "6"), ("al.open(store)", "'spawn'"), ("deltalake.DeltaTable(store + '/manifest')", "'spawn'")],
)
def test_a_forked_child_opens_or_is_told_what_to_do(data, parent, expected):
    assert expected in python(FORKED, data.path, parent)


def test_a_disk_without_hard_links_is_refused_before_the_work(data, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    before = sorted(Path(data.path).rglob("*"))
    absent = [{"id": "x", "audio": str(tmp_path / "absent.wav")}]  # reading it would be another error
    for command in (
        lambda: al.ingest(absent, tmp_path / "new", jobs=1),
        lambda: al.ingest(absent, data.path, jobs=1),
        lambda: data.update(text="error('ran')"),
        lambda: data.map(lambda example: 1 / 0, jobs=1),
        lambda: data.compact(shuffle=True, jobs=1),
    ):
        with pytest.raises(DataError, match=r"without hard links.*s3://"):
            command()
    assert sorted(Path(data.path).rglob("*")) == before
    assert not (tmp_path / "new").exists()
    assert data.tag("kept").vacuum(0).kept == {2: "latest"}  # neither commits


@pytest.mark.parametrize("nested", ["[audio, audio]", "{'inner': [{'clip': audio}]}"])
def test_vacuum_keeps_the_audio_of_nested_values(data, nested):
    shards = set(Path(data.path, "shards").iterdir())
    data.update(clips=f"(select {nested} from manifest where id = 'a1')")
    data.delete("id in ('a1', 'a2', 'b1')").vacuum(0)
    assert set(Path(data.path, "shards").iterdir()) == shards
    data.drop("clips").vacuum(0)
    assert len(list(Path(data.path, "shards").iterdir())) == len(shards) - 1


def test_vacuum_keeps_a_shard_that_is_linked_under_another_spelling(data, tmp_path):
    shards, elsewhere = Path(data.path, "shards"), tmp_path / "big-disk"
    shards.rename(elsewhere)
    shards.symlink_to(elsewhere)
    shard = sorted(elsewhere.iterdir())[0]
    data = al.ingest(shard, data.path, link=True, id_prefix="linked-", jobs=1)
    data.delete("id not like 'linked-%'").vacuum(0)
    assert list(elsewhere.iterdir()) == [shard]
    assert data.verify(deep=True, jobs=1) == (3, [])
