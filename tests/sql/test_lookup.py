"""Finding rows by id, against a dict."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from support import store_without_audio

import audiolake as al
from audiolake.sql import lookup
from audiolake.store import parquet
from audiolake.store.rows import RowReader

IDS = ["b", "a\0", "é", "a", "ab", "ba", "日本", "x" * 300, "x" * 299 + "y", "A", "a ", "0"]


@pytest.fixture
def rows(tmp_path, monkeypatch):
    """Two files of several row groups, whose ranges of ids overlap."""
    monkeypatch.setattr(parquet, "GROUP_ROWS", 3)
    records = [{"id": id, "duration": 1, "half": number % 2} for number, id in enumerate(IDS)]
    return store_without_audio(tmp_path, records, partition_by="half")


@pytest.mark.parametrize("all_collide", [False, True])
def test_each_id_gives_its_own_row_whatever_the_hashes(rows, monkeypatch, all_collide):
    if all_collide:
        monkeypatch.setattr(lookup, "_hashes", lambda data, bounds: np.zeros(len(bounds) - 1, np.uint64))
    monkeypatch.setattr(lookup, "HELD_INDEXES", 1)
    finder = lookup.IdFinder(RowReader(rows.selection.snapshot))
    ids = rows["id"].to_list()
    assert sorted(ids) == sorted(IDS)
    for _ in range(2):
        assert [finder.find(id) for id in ids] == list(range(len(ids)))
        assert {finder.find(id) for id in ("", "aa", "b\0", "x" * 301, "\ud800")} == {None}
        finder = pickle.loads(pickle.dumps(finder))


def test_get_follows_a_change_and_an_older_version_does_not(small):
    before = al.open(small.path)
    assert small.get("007")["n"] == before.get("007")["n"] == 7
    small.delete("n < 4").update(n="n + 100", where="n = 7")
    assert (small.get("007")["n"], before.get("007")["n"], before.get("003")["n"]) == (107, 7, 3)
    with pytest.raises(KeyError, match="No row"):
        small.get("003")
    with pytest.raises(KeyError, match="leaves it out"):
        small.filter("n < 100").get("007")


def test_statistics_that_do_not_fit_the_schema_do_not_end_the_process(rows):
    for path in map(Path, rows.files()):
        optional_id, required_id = b"\x25\x02\x18\x02id", b"\x25\x00\x18\x02id"  # in the footer's schema
        path.write_bytes(path.read_bytes().replace(optional_id, required_id))
    with pytest.raises(al.DataError, match="damaged"):
        rows.get("ab")


@pytest.mark.parametrize(
    "cache_size, most_bytes", [("1GB", 40_000), ("1", 10_000)], ids=["mapped", "private"]
)
def test_only_mapped_columns_are_held_beyond_the_limit(tmp_path, monkeypatch, cache_size, most_bytes):
    monkeypatch.setattr(parquet, "GROUP_ROWS", 2)
    records = [{"id": f"u{n}", "duration": 1, "text": f"{n:04}" * 250} for n in range(60)]
    snapshot = store_without_audio(tmp_path, records).selection.snapshot
    monkeypatch.setenv("AUDIOLAKE_CACHE_SIZE", cache_size)
    reader = pickle.loads(pickle.dumps(RowReader(snapshot, held=10_000, mapped_discount=4)))
    assert [reader.row(n, ["text"])["text"] for n in range(60)] == [record["text"] for record in records]
    assert most_bytes / 2 < sum(held.array.nbytes for held in reader._held.values()) <= most_bytes
