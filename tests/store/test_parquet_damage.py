"""Partition values that only the log holds, and Parquet files with a flipped bit."""

from contextlib import suppress
from datetime import date
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from support import store_without_audio, without_sums

import audiolake as al
from audiolake.store import parquet, parquet_check

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("extra", ["other", "file_index"])
@pytest.mark.parametrize("operation", ["compact", "delete"])
def test_partition_values_come_from_the_log(tmp_path, operation, extra):
    records = [
        {"id": f"u{n:02}", "duration": 1.0, extra: n, "language": ["en", "d'e/1", None][n % 3], "fold": n % 2}
        for n in range(24)
    ]
    for rows in records[:12], records[12:]:
        path = store_without_audio(tmp_path, rows, partition_by=["language", "fold"]).path
    table = DeltaTable(f"{path}/manifest")
    if operation == "compact":
        table.optimize.compact()
    else:
        table.delete("id < 'u04'")
        records = records[4:]
    ds = al.open(path)
    assert any("language" not in pq.read_schema(file).names for file in ds.files())

    names = ["id", "language", "fold"]
    expected = pl.DataFrame(records).select(names)
    in_order = pl.from_arrow(ds.to_arrow(names))
    assert in_order.sort("id").equals(expected)
    assert ds.sql("select id, language, fold from manifest").equals(in_order)
    assert ds.to_polars().select(names).collect().equals(in_order)
    assert ds.to_arrow(["fold"])["fold"].to_pylist() == in_order["fold"].to_list()
    english = in_order.filter(language="en")["id"].to_list()
    for predicate in "language = 'en' or id = ''", pl.col("language") == "en":
        assert ds.filter(predicate).to_arrow(["id"])["id"].to_pylist() == english
    ds.update(note="language")
    assert ds.sql("select id, note as language, fold from manifest order by id").equals(expected)
    assert ds.sql("select id, language, fold from manifest order by id").equals(expected)


@pytest.fixture(params=["with sums", "without sums"])
def store(request, sound_store):
    return sound_store if request.param == "with sums" else without_sums(sound_store)


@pytest.fixture
def sound_store(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "GROUP_ROWS", 50)
    records = [{"id": f"u{n}", "duration": 1 + n / 7, "n": 1000 + n, "text": f"t {n}"} for n in range(100)]
    return store_without_audio(tmp_path, records).update(day=f"'{date(2020, 1, 1)}'::date + n::int")


def flip(path, offset, bit=1):
    data = bytearray(Path(path).read_bytes())
    data[offset] ^= bit
    Path(path).write_bytes(data)


def flip_page(path, column):
    """Flip a bit that changes the column's values, and that only the page's checksum gives away."""
    group = pq.read_metadata(path).row_group(1)
    chunk = next(c for c in map(group.column, range(group.num_columns)) if c.path_in_schema == column)
    sound = pq.read_table(path)
    for offset in reversed(range(chunk.dictionary_page_offset, chunk.data_page_offset)):
        flip(path, offset)
        with suppress(OSError, pa.ArrowException):
            if not pq.read_table(path).equals(sound):
                return
        flip(path, offset)
    pytest.fail("every flip was noticed without a checksum")


@pytest.mark.parametrize(
    "use",
    [
        lambda ds: ds.selection.check(),
        lambda ds: len(ds.filter("N > 1010")),
        lambda ds: len(ds.filter(pl.col("n") > 1010)),
        lambda ds: len(ds.filter("n > 1010").filter("duration > 2")),
        lambda ds: len(ds.filter("id in (select id from manifest m where m.n > 1010)")),
        lambda ds: ds.selection.numbers("n + 1"),
        lambda ds: ds.selection.distinct("n"),
        lambda ds: ds.query("select id, duration, audio, n from manifest"),
        lambda ds: ds.query("select id, duration, audio from manifest").query("from other", other=ds),
    ],
)
def test_nothing_is_derived_from_a_damaged_page(store, use):
    store.selection.check()  # what is remembered is about the file as it was
    (path,) = store.files()
    flip_page(path, "n")
    with pytest.raises(al.DataError, match=Path(path).name):
        use(store)


def test_only_the_columns_that_are_read_are_checked(store):
    flip_page(store.files()[0], "audio.path")
    assert len(store.filter("n >= 1090 and audio.channels is null")) == 10
    with pytest.raises(al.DataError, match="or damaged"):
        store.selection.check(["audio"])


@pytest.mark.parametrize(
    "original", [b"text", (1099).to_bytes(8, "little"), b"t 99"], ids=["name", "number", "string"]
)
def test_a_damaged_footer_is_noticed(store, original):
    (path,) = store.files()
    data = Path(path).read_bytes()
    footer = len(data) - 8 - pq.read_metadata(path).serialized_size
    start = data.index(original, footer) if original == b"text" else data.rindex(original, footer)
    flip(path, start, 64)
    with pytest.raises(al.DataError, match="or damaged"):
        store.selection.check()


def test_a_row_that_a_damaged_range_hides_is_not_called_missing(store):
    with pytest.raises(KeyError):
        store.get("u999")
    (path,) = store.files()
    flip(path, Path(path).read_bytes().rindex(b"u99") + 1)  # the largest id of its group becomes u89
    with pytest.raises(al.DataError, match="or damaged"):
        al.open(store.path).get("u99")


def test_statistics_that_do_not_fit_the_schema_do_not_end_the_process(store):
    (path,) = store.files()
    data = Path(path).read_bytes()
    optional_id = b"\x25\x02\x18\x02id"  # in the footer's schema: the repetition type, and the name
    flip(path, data.rindex(optional_id) + 1, 2)  # which makes the column required
    with pytest.raises(al.DataError, match="or damaged"):
        store.selection.check()


@pytest.mark.parametrize("version", [1, None], ids=["encoded", "copied"])
def test_with_sums_a_flipped_bit_is_noticed_in_every_byte_that_a_reader_uses(sound_store, version):
    snapshot = al.open(sound_store.path, version).selection.snapshot
    (part,) = snapshot.parts
    path = snapshot.locate(part)
    unnoticed = []
    offsets = range(0, part.size, 7)
    for offset in offsets:
        flip(path, offset, 1 << offset % 8)
        with suppress(al.DataError):
            parquet_check._check_pages(snapshot, part, snapshot.schema.names)
            unnoticed.append(offset)
        flip(path, offset, 1 << offset % 8)
    mark = Path(path).read_bytes().index(b"ALSUMS01")  # without which the columns are decoded instead
    assert unnoticed == [offset for offset in offsets if offset < len(b"PAR1") or mark <= offset < mark + 8]


def test_a_copy_does_not_vouch_for_statistics_that_nothing_has_checked(sound_store):
    (path,) = without_sums(sound_store).files()
    flip(path, Path(path).read_bytes().rindex(b"t 99"), 64)
    with pytest.raises(al.DataError, match="statistics of 'words'"):
        sound_store.rename(text="words").selection.check()


def test_a_column_that_is_named_like_the_leaf_of_a_list_is_not_taken_for_it(tmp_path):
    records = [{"id": str(n), "duration": 1.0, "l": [n], "l.list.element": n + 0.5} for n in range(4)]
    store = without_sums(store_without_audio(tmp_path, records))
    assert len(store.filter('"l.list.element" > 1')) == 3


def test_a_garbled_page_header_is_not_called_a_mistake_in_the_query(sound_store):
    (path,) = sound_store.files()
    chunk = pq.read_metadata(path).row_group(0).column(sound_store.columns.index("duration"))
    flip(path, chunk.data_page_offset, 0x15)  # which ends the header before its first field
    with pytest.raises(al.DataError, match=r"(?s)damaged.*verify"):
        sound_store.sql("select sum(duration) from manifest")


def test_a_damaged_query_result_is_noticed(sound_store):
    result = sound_store.query("from manifest")
    flip(result.files()[0], 40)
    with pytest.raises(al.DataError, match="or damaged"):
        result.selection.check(["duration"])
