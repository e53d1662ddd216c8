"""The totals that `info` gives, however they are added up."""

import math

import pytest
from deltalake import DeltaTable
from support import store_without_audio

import audiolake as al
from audiolake.sql import query
from audiolake.store import parquet


@pytest.mark.parametrize("small_table_files", [0, 16], ids=["DuckDB", "Arrow"])
def test_rows_and_seconds_are_those_of_the_table(tmp_path, monkeypatch, small_table_files):
    monkeypatch.setattr(query, "SMALL_TABLE_FILES", small_table_files)
    monkeypatch.setattr(parquet, "GROUP_ROWS", 7)
    records = [{"id": f"{n:02}", "duration": 1 + n / 8, "language": "ab"[n % 2]} for n in range(50)]
    store = store_without_audio(tmp_path, records, partition_by="language")

    def totals(dataset):
        return dataset.info()["rows"], dataset.info()["seconds"]

    durations = [record["duration"] for record in records]
    assert totals(store) == (50, math.fsum(durations))
    assert totals(store.filter("language = 'a'")) == (25, math.fsum(durations[::2]))

    table = DeltaTable(f"{store.path}/manifest")
    table.update(updates={"duration": "NULL"}, predicate="id = '00'")
    assert totals(al.open(store.path)) == (50, math.fsum(durations[1:]))
    table.delete()
    assert totals(al.open(store.path)) == (0, 0)
