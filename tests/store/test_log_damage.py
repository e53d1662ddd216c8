"""A damaged commit log is named, with a remedy that works, and nothing is deleted."""

import json
import os
import shutil
from pathlib import Path

import pytest
from remedies import follow_remedy
from support import PROJECT, cli, python, write_audio

import audiolake as al
from audiolake.base.errors import DataError
from audiolake.store import log

pytestmark = pytest.mark.slow


def entry(store, version):
    return Path(store, f"manifest/_delta_log/{version:020d}.json")


def files(store):
    return {path: path.read_bytes() for path in Path(store).rglob("*") if path.is_file()}


def rows(store, version=None):
    return al.open(store, version).sql("select * exclude (audio), audio.checksum from manifest").rows()


def records(audio, ids, **more):
    return [{"id": id, "audio": str(audio), "language": id[0], "text": id, **more} for id in ids]


def unseal(store):
    """Make the entries like those of the first release."""
    for path in entry(store, 0).parent.glob("*.json"):
        first, *rest = path.read_text().split("\n")
        action = json.loads(first)
        del action["commitInfo"]["audiolakeSeal"]
        path.write_text("\n".join([json.dumps(action), *rest]))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A commit of each shape, with a checkpoint at version 5, and the rows of every version."""
    folder = tmp_path_factory.mktemp("log")
    audio, store = folder / "a.wav", folder / "store"
    write_audio(audio, 0.1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log, "CHECKPOINT_EVERY", 6)
        al.ingest(records(audio, ["a1", "a2", "b1", "b2"]), store, partition_by="language", jobs=1)
        al.ingest(records(audio, ["a3", "b3"], n=1), store, jobs=1)  # versions 2 and 3
        data = al.open(store).update(text="upper(text)").update(extra="1").delete("id in ('a1', 'b1')")
        data.rename(extra="other")
        al.ingest(records(audio, ["a2", "c1"]), store, on_duplicate="replace", jobs=1)
        al.open(store).compact(jobs=1).tag("early", 1).tag("late")
    assert al.open(store).version == 9
    return store, audio, [rows(store, version) for version in range(10)]


@pytest.fixture
def store(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "store")


def cuts(data):
    """Every cut before and after a newline, and some others."""
    ends = [at for at, byte in enumerate(data) if byte == ord("\n")]
    lengths = [0, 1, len(data) // 2, len(data) - 1, *ends, *(at + 1 for at in ends)]
    return [*(data[:length] for length in lengths), bytes(len(data))]


@pytest.mark.parametrize("sealed", [True, False])
def test_every_cut_of_every_entry_is_named(store, sealed):
    if not sealed:
        unseal(store)
    for checkpoint in entry(store, 0).parent.glob("*checkpoint*"):
        checkpoint.unlink()
    assert len(al.open(store).history()) == 10
    for version in range(10):
        whole = entry(store, version).read_bytes()
        for cut in cuts(whole):
            entry(store, version).write_bytes(cut)
            with pytest.raises(DataError, match=f"{version:020d}.json: this entry .* is damaged"):
                al.open(store)
        entry(store, version).write_bytes(whole)


def test_every_cut_of_a_released_entry_is_named(tmp_path):
    store = shutil.copytree(PROJECT / "tests/released/v1/store", tmp_path / "store")
    for version in range(3):
        whole = entry(store, version).read_bytes()
        for cut in cuts(whole):
            entry(store, version).write_bytes(cut)
            with pytest.raises(DataError, match=f"{version:020d}.json: this entry"):
                al.open(store)
        entry(store, version).write_bytes(whole)


@pytest.mark.parametrize("version, damage", [(9, "empty"), (8, "cut"), (7, "missing"), (8, "changed")])
def test_every_command_refuses_and_the_remedy_works(store, original, version, damage):
    _, audio, expected = original
    data, path = al.open(store), entry(store, version)
    text = path.read_text()
    path.unlink()
    if damage != "missing":
        changed = text.replace('.parquet","partitionValues', 'x.parquet","partitionValues', 1)
        path.write_text({"empty": "", "cut": text.rpartition("\n")[0], "changed": changed}[damage])
    before = files(store)
    for command in (
        lambda: al.open(store),
        lambda: data.vacuum(0),
        lambda: data.update(text="'x'"),
        lambda: data.delete("true"),
        lambda: data.compact(shuffle=True, jobs=1),
        lambda: data.restore(1),
        lambda: data.tag("new"),
        lambda: data.history(),
        lambda: al.ingest(records(audio, ["d1"]), store, jobs=1),
    ):
        with pytest.raises(DataError, match=path.name) as caught:
            command()
    assert [problem.file for problem in data.verify(jobs=1).problems] == [str(path)]
    result = cli("verify", store)
    assert (result.status, path.name in result.err) == (1, True)
    assert files(store) == before
    assert rows(store, version - 1) == expected[version - 1]

    follow_remedy(str(caught.value))
    al.open(store).vacuum(0)
    assert (rows(store), rows(store, "early")) == (expected[version - 1], expected[1])
    assert al.ingest(records(audio, ["d1"]), store, jobs=1).verify(deep=True, jobs=1).ok


@pytest.mark.parametrize("version, damage", [(0, "missing"), (3, "missing"), (3, "empty"), (5, "empty")])
def test_damage_before_a_checkpoint_costs_only_old_versions(store, original, version, damage):
    path = entry(store, version)
    path.unlink() if damage == "missing" else path.write_bytes(b"")
    before, data = files(store), al.open(store)
    assert rows(store) == original[2][9]
    assert [problem.file for problem in data.verify(jobs=1).problems] == [str(path)]
    with pytest.raises(DataError, match=path.name) as caught:
        data.vacuum(0)
    assert files(store) == before

    follow_remedy(str(caught.value))
    data.vacuum("7d")
    assert rows(store, 5) == original[2][5]
    data.vacuum(0)
    assert rows(store) == original[2][9]
    assert data.verify(deep=True, jobs=1).ok


@pytest.mark.parametrize("hint", ["whole", "empty"])
@pytest.mark.parametrize("length", [0, 900])
def test_a_damaged_checkpoint_loses_nothing(store, original, length, hint):
    checkpoint = entry(store, 5).with_suffix(".checkpoint.parquet")
    checkpoint.write_bytes(checkpoint.read_bytes()[:length])
    if hint == "empty":
        checkpoint.with_name("_last_checkpoint").write_bytes(b"")
    with pytest.raises(DataError, match=checkpoint.name) as caught:
        al.open(store)
    assert rows(store, 4) == original[2][4]
    follow_remedy(str(caught.value))
    assert rows(store) == original[2][9]


def test_the_pointer_to_the_checkpoint_may_be_cut_or_point_at_nothing(store, original):
    hint = entry(store, 0).with_name("_last_checkpoint")
    whole = hint.read_bytes()
    for cut in (b"", whole[:9]):
        hint.write_bytes(cut)
        assert rows(store) == original[2][9]
    hint.write_bytes(whole)
    entry(store, 5).with_suffix(".checkpoint.parquet").unlink()
    with pytest.raises(DataError, match="_last_checkpoint: this") as caught:
        al.open(store)
    follow_remedy(str(caught.value))
    assert rows(store) == original[2][9]


def test_a_damaged_checkpoint_is_not_offered_as_the_way_out(store, original):
    entry(store, 4).write_bytes(b"")
    entry(store, 5).with_suffix(".checkpoint.parquet").write_bytes(b"")
    with pytest.raises(DataError, match="go back to version 3") as caught:
        al.open(store)
    follow_remedy(str(caught.value))
    assert rows(store) == original[2][3]


def test_opening_reads_no_entry_before_the_checkpoint(store, monkeypatch):
    from audiolake.base.files import storage

    paths, read = [], storage.read
    monkeypatch.setattr(storage, "read", lambda path, *span: paths.append(path) or read(path, *span))
    al.open(store)
    assert {path for path in paths if path.endswith(".json")} == {str(entry(store, v)) for v in range(5, 10)}


def test_a_store_that_is_opened_again_is_read_again_only_if_its_log_differs(store, original, monkeypatch):
    reads, read = [], log._read
    monkeypatch.setattr(log, "_read", lambda *arguments: reads.append(arguments) or read(*arguments))
    assert rows(store) == rows(store) == original[2][9]
    assert len(reads) == 1

    for path in [entry(store, 7), entry(store, 5).with_suffix(".checkpoint.parquet")]:
        data, before = path.read_bytes(), path.stat()
        path.write_bytes(bytes(len(data)))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        with pytest.raises(DataError, match=path.name):
            al.open(store)
        path.write_bytes(data)
        assert al.open(store).version == 9

    python("import sys, audiolake; audiolake.open(sys.argv[1]).delete(\"id = 'c1'\")", store)
    assert "c1" not in al.open(store)["id"]
    entry(store, 10).unlink()
    assert rows(store) == original[2][9]
