"""A change copies the columns that it leaves alone, and does not touch the files that it leaves alone."""

import io
import shutil
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from support import PROJECT, store_without_audio, without_sums, write_audio

import audiolake as al
from audiolake.sql.changes import edits, patch, transaction
from audiolake.sql.selection import POSITION
from audiolake.store import parquet, parquet_check

ROWS, GROUP_ROWS = 50, 20
EVERY_TYPE = {
    "small": pa.array(range(ROWS), pa.int8()),
    "flag": [None if n % 5 == 0 else n % 2 == 0 for n in range(ROWS)],
    "single": pa.array([np.nan if n == 3 else n / 4 for n in range(ROWS)], pa.float32()),
    "bytes": [bytes([n, 255]) for n in range(ROWS)],
    "day": [date(2020, 1, 1 + n % 28) for n in range(ROWS)],
    "time": [datetime(2020, 1, 1, 0, n, tzinfo=UTC) for n in range(ROWS)],
    "a.b é": [[{"x": [n, None], "y": "é" * n}] * (n % 3) if n % 7 else None for n in range(ROWS)],
    "empty": pa.nulls(ROWS, pa.string()),
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    records = [{"id": f"{n:02}", "duration": 1.0, "n": n, "text": f"t{n}"} for n in range(ROWS)]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(parquet, "GROUP_ROWS", GROUP_ROWS)
        store = store_without_audio(tmp_path_factory.mktemp("original"), records)
    return store.merge(pa.table({"id": store["id"].to_list(), **EVERY_TYPE})).path


@pytest.fixture
def store(original, tmp_path):
    return al.open(shutil.copytree(original, tmp_path / "store"))


@pytest.fixture
def encoded(monkeypatch):
    """The column names of each table that has been encoded."""
    names = []
    encode = parquet.encode

    def noting(table, *arguments, **options):
        if len(table):
            names.append(table.column_names)
        return encode(table, *arguments, **options)

    monkeypatch.setattr(parquet, "encode", noting)
    return names


def put(table, name, values):
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, pa.array(values))
    return table.append_column(name, pa.array(values))


CHANGES = {  # each with what it does to an Arrow table, and the columns that it has to encode
    "add": (
        lambda ds: ds.update(twice="2 * n"),
        lambda table: put(table, "twice", range(0, 2 * ROWS, 2)),
        [["twice"]] * 3,
    ),
    "add to one row": (
        lambda ds: ds.merge({"id": ["21"], "wer": [0.5]}),
        lambda table: put(table, "wer", [0.5 if n == 21 else None for n in range(ROWS)]),
        [["wer"]] * 3,
    ),
    "set one row": (
        lambda ds: ds.update(text="'zzz'", where="n = 21"),
        lambda table: put(table, "text", ["zzz" if n == 21 else f"t{n}" for n in range(ROWS)]),
        [["text"]],
    ),
    "widen": (
        lambda ds: ds.update(small=0.5, where="n = 49"),
        lambda table: put(table, "small", [*range(49), 0.5]),
        [["small"]] * 3,
    ),
    "drop": (lambda ds: ds.drop("text", "a.b é"), lambda table: table.drop_columns(["text", "a.b é"]), []),
    "swap names": (
        lambda ds: ds.rename(**{"day": "a.b é", "a.b é": "day"}),
        lambda table: table.rename_columns({"day": "a.b é", "a.b é": "day"}),
        [],
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_the_new_file_is_the_one_that_encoding_all_of_it_would_give(store, encoded, name):
    change, expect, to_encode = CHANGES[name]
    expected = expect(pq.read_table(store.files()[0]))
    whole = io.BytesIO()
    parquet._write_with_sums(whole, parquet.encode(expected, group_rows=GROUP_ROWS))
    encoded.clear()

    (path,) = change(store).files()

    assert encoded == to_encode
    assert Path(path).read_bytes() == whole.getvalue()


def test_a_table_with_metadata_is_encoded():
    table = pa.table({"n": [1]}, metadata={"from": "pandas"})
    assert pq.read_table(pa.BufferReader(parquet.encode(table, group_rows=1))).to_pylist() == [{"n": 1}]


def test_every_column_is_compressed_whatever_its_name_and_type(store):
    group = pq.read_metadata(store.files()[0]).row_group(0)
    codecs = {
        chunk.path_in_schema: chunk.compression for chunk in map(group.column, range(group.num_columns))
    }
    assert set(codecs.values()) == {"ZSTD", "SNAPPY"}
    assert [codecs[leaf] for leaf in ("single", "audio.size", "a.b é.list.element.y")] == [
        "SNAPPY",
        "SNAPPY",
        "ZSTD",
    ]


@pytest.mark.slow
def test_three_readers_and_the_log_agree_after_many_changes(store):
    expected = pq.read_table(store.files()[0])
    for name in ("add", "add to one row", "widen", "set one row", "swap names"):
        change, expect, _ = CHANGES[name]
        store, expected = change(store), expect(expected)
    (path,) = store.files()

    frame = pl.from_arrow(expected)
    assert pl.from_arrow(pq.read_table(path, page_checksum_verification=True)).equals(frame)
    assert pl.read_parquet(path).equals(frame)
    assert pl.read_delta(f"{store.path}/manifest").equals(frame)
    with duckdb.connect() as connection:
        connection.register("expected", expected)
        assert not connection.sql(f"FROM expected EXCEPT FROM '{path}'").fetchall()
        # Row groups are skipped by their statistics, old and new.
        for where in ("text > 'u'", "wer = 0.5", "twice = 42", "n = 21"):
            assert connection.sql(f"SELECT id FROM '{path}' WHERE {where}").fetchall() == [("21",)]
            assert pl.scan_parquet(path).filter(pl.sql_expr(where)).collect()["id"].to_list() == ["21"]
    logged = pa.table(DeltaTable(f"{store.path}/manifest").get_add_actions()).to_pylist()
    assert [(file["num_records"], file["size_bytes"]) for file in logged] == [
        (ROWS, Path(path).stat().st_size)
    ]


@pytest.mark.parametrize("name", CHANGES)
def test_restore_brings_back_the_very_files(store, name):
    version, files = store.version, store.files()
    rows = pl.from_arrow(store.to_arrow())
    CHANGES[name][0](store).restore(version)
    assert store.files() == files
    assert pl.from_arrow(store.to_arrow()).equals(rows)


def test_columns_and_fields_may_only_change_their_order(store):
    """deltalake takes such schemas for one, and logs no new one."""

    def first_row():
        data = al.open(store.path)
        row = data.sql("select text, empty, pair.a from manifest where n = 0").row(0)
        assert data.to_arrow(["pair"])["pair"][0]["a"].as_py() == row[2]
        return row

    version = store.update(pair="{'a': 1, 'b': 2}").version
    store.rename(text="empty", empty="text")
    assert first_row() == (None, "t0", 1)
    store.drop("pair").update(pair="{'b': 4, 'a': 3}")
    store.restore(version)
    assert first_row() == ("t0", None, 1)


@pytest.mark.parametrize("has_sums", [True, False])
def test_damage_in_a_copied_page_stops_the_change(store, has_sums):
    (path,) = (store if has_sums else without_sums(store)).files()
    group = pq.read_metadata(path).row_group(2)
    chunk = next(c for c in map(group.column, range(group.num_columns)) if c.path_in_schema == "text")
    data = bytearray(Path(path).read_bytes())
    data[chunk.data_page_offset - 1] ^= 1
    Path(path).write_bytes(data)

    with pytest.raises(al.DataError, match=f"{Path(path).name}.*'text' does not match its checksum"):
        store.update(twice="2 * n")

    assert al.open(store.path).version == store.version
    assert "text" not in store.drop("text").columns  # which is a way out


def checked_rows(snapshot, part):
    """Return what a reader gets from a file, or None if it notices damage."""
    try:
        parquet_check._check_pages(snapshot, part, snapshot.schema.names)
        return repr(pa.concat_tables(parquet.read(snapshot, part)).to_pylist())
    except al.DataError:
        return None


@pytest.mark.slow
def test_no_flipped_bit_is_harder_to_see_in_the_copy(store):
    flips = 150
    snapshot = without_sums(store).selection.snapshot
    (part,) = snapshot.parts
    path = Path(snapshot.locate(part))
    sound, sound_rows = path.read_bytes(), checked_rows(snapshot, part)
    refused = 0
    for bit in np.random.default_rng(0).integers(8 * len(sound), size=flips):
        data = bytearray(sound)
        data[bit // 8] ^= 1 << bit % 8
        path.write_bytes(data)
        try:
            copy = edits.spliced(edits.Edit(snapshot, part, snapshot.schema), transaction.FILE_BYTES)
        except al.DataError as error:
            assert path.name in str(error)
            refused += 1
            continue
        rows = copy and checked_rows(replace(snapshot, parts=(copy,)), copy)
        assert rows in (None, sound_rows) or rows == checked_rows(snapshot, part), bit
    assert flips / 4 < refused < flips


def test_a_wide_column_divides_the_row_groups_anew(store, monkeypatch):
    monkeypatch.setattr(parquet, "GROUP_BYTES", 20_000)
    assert pq.read_metadata(store.update(narrow="n").files()[0]).num_row_groups == 3
    (path,) = store.update(wide="repeat('x', 4000)").files()
    assert pq.read_metadata(path).row_group(0).num_rows == 4
    assert pq.read_table(path)["wide"].to_pylist() == ["x" * 4000] * ROWS


def test_files_of_the_first_release_are_copied(tmp_path, encoded):
    store = al.open(shutil.copytree(PROJECT / "tests/released/v1/store", tmp_path / "store"))
    before = pl.read_delta(f"{store.path}/manifest").sort("id")
    store.update(again="id")
    assert {name for names in encoded for name in names} == {"again"}
    assert pl.read_delta(f"{store.path}/manifest").sort("id").equals(before.with_columns(again="id"))


def test_a_row_group_is_copied_from_a_bucket_in_one_request(bucket, proxy, tmp_path, encoded):
    write_audio(tmp_path / "a.wav", 0.1)
    rows = [{"id": id, "audio": str(tmp_path / "a.wav"), "text": id * 2} for id in "abc"]
    store = al.ingest(rows, bucket, jobs=1)
    before, old_name = store.to_arrow(), Path(store.files()[0]).name
    proxy.reset()
    encoded.clear()

    store.rename(text="words")

    assert not encoded
    assert len(proxy.matching(old_name, method="GET")) == 2  # the footer, and the rows
    assert al.open(bucket).to_arrow().equals(before.rename_columns({"text": "words"}))


@pytest.fixture
def three_files(tmp_path):
    write_audio(tmp_path / "a.wav", 0.2)
    turn = {"start": 0.0, "duration": 0.1, "text": "a"}
    rows = [
        {"id": f"{n}", "audio": str(tmp_path / "a.wav"), "n": n, "file": n // 2, "split": "old"}
        | {"text": "a", "speaker": "s", "language": "en", "supervisions": [turn] if n == 3 else []}
        for n in range(6)
    ]
    return al.ingest(rows, tmp_path / "store", partition_by="file", jobs=1)


@pytest.mark.parametrize(
    "change",
    [
        lambda ds: ds.update(n="-n", where="n = 3"),
        lambda ds: ds.delete("n = 3"),
        lambda ds: ds.merge({"id": ["3"], "n": [-3]}),
        lambda ds: ds.filter("n = 3").map(lambda row: {"n": -3}, jobs=1),
        lambda ds: ds.filter("n = 3").cut(window=0.1),
        lambda ds: ds.cut(),  # only one row has supervisions
        lambda ds: ds.filter("n in (2, 3)").split(a=0.5, b=0.5),
    ],
    ids=["update", "delete", "merge", "map", "cut some", "cut all", "split"],
)
def test_a_change_in_one_file_leaves_the_others(three_files, change):
    first, _, third = three_files.files()
    on_disk = set(Path(three_files.path).rglob("*.parquet"))

    change(three_files)

    (new,) = set(Path(three_files.path).rglob("*.parquet")) - on_disk
    assert al.open(three_files.path).files() == [first, str(new), third]


def test_files_that_have_come_into_one_partition_keep_their_order(tmp_path):
    records = [{"id": f"{n}", "duration": 1, "n": n, "fold": n // 2} for n in range(16)]
    store = store_without_audio(tmp_path, records, partition_by="fold").update(fold=0)
    order = store["n"].to_list()
    assert store.update(twice="2 * n")["n"].to_list() == order
    assert store.delete("n % 2 = 1")["n"].to_list() == [n for n in order if n % 2 == 0]


def test_every_file_of_a_change_in_two_steps_has_the_final_types(three_files):
    def change(selection, new):
        patch.patch_rows(new, pa.table({POSITION: [0], "text": ["b"]}).to_reader())
        patch.patch_rows(new, pa.table({POSITION: [5], "n": [0.5]}).to_reader())
        return {}

    transaction.transact(three_files.selection, "map", change)

    rows = pl.read_delta(f"{three_files.path}/manifest").sort("id")
    assert (rows["n"].to_list(), rows["text"][0]) == ([0, 1, 2, 3, 4, 0.5], "b")
    assert {pq.read_schema(path).field("n").type for path in al.open(three_files.path).files()} == {
        pa.float64()
    }
