"""Batches that the native core fills, beside what soundfile and numpy make of the same files."""

import os

import numpy as np
import pytest
import soundfile
import soxr
from array_rows import ARRAYS, ingest, make_rows
from support import require, write_audio, write_jsonl

import audiolake as al
from audiolake.audio import native
from audiolake.base.errors import DataError
from audiolake.loaders.delivery import native_batches
from audiolake.loaders.delivery.decode import BatchDecoder

RATE = 8000
KINDS = [("flac", "PCM_S8"), ("flac", "PCM_16"), ("flac", "PCM_24")]
KINDS += [("wav", "PCM_16"), ("wav", "PCM_32"), ("wav", "FLOAT")]


@pytest.fixture
def left_to_python(monkeypatch):
    """Collects the ids of the rows that the core did not fill, and of whole batches that were made again."""
    ids = set()
    fill, by_example = native_batches.fill, BatchDecoder._decode_by_example

    def noting_fill(raw, *arguments):
        left = fill(raw, *arguments)
        ids.update(raw.rows["id"][row].as_py() for rows in left.values() for row in rows)
        return left

    def noting_by_example(self, raw, *arguments):
        ids.update(raw.rows["id"].to_pylist())
        return by_example(self, raw, *arguments)

    monkeypatch.setattr(native_batches, "fill", noting_fill)
    monkeypatch.setattr(BatchDecoder, "_decode_by_example", noting_by_example)
    return ids


def cut(id, path, start, frames, channels):
    """Return a Lhotse cut, since that format can choose a part of a file and some of its channels."""
    info = soundfile.info(path)
    source = {"type": "file", "channels": list(range(info.channels)), "source": str(path)}
    recording = {"id": path.name, "sources": [source], "sampling_rate": RATE}
    recording |= {"num_samples": info.frames, "duration": info.duration}
    kind, channel = ("MonoCut", channels[0]) if len(channels) == 1 else ("MultiCut", channels)
    span = {"start": start / RATE, "duration": frames / RATE}
    return {"id": id, **span, "channel": channel, "supervisions": [], "recording": recording, "type": kind}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Stores of whole files and parts, packed and linked, and each row's samples as (frames, channels)."""
    folder = tmp_path_factory.mktemp("native")
    cuts, expected = [], {}
    for seed, (suffix, subtype) in enumerate(KINDS):
        for count in (1, 2, 3):
            path = folder / f"{subtype}-{count}.{suffix}"
            seconds = 2 + seed * 0.301
            samples = write_audio(path, seconds, RATE, count, seed, subtype=subtype).reshape(-1, count)
            parts = [(0, len(samples), list(range(min(count, 2)))), (9001, 4999, [count - 1])]
            for start, frames, channels in parts + [(4096, 801, [0, 2])] * (count == 3):
                id = f"{path.name}-{start}"
                cuts.append(cut(id, path, start, frames, channels))
                expected[id] = samples[start : start + frames, channels]
    manifest = write_jsonl(folder / "cuts.jsonl", cuts)
    packed = al.ingest(manifest, folder / "packed", jobs=1, shard_size=300_000)
    return {"packed": packed, "linked": al.ingest(manifest, folder / "linked", link=True, jobs=1)}, expected


def chosen(samples, channels):
    if channels == "mono":
        return samples.mean(axis=1)
    return samples.T if channels == "all" else samples[:, channels].T


def assert_padded(actual, rows):
    expected = np.zeros((len(rows), *np.max([row.shape for row in rows], axis=0)), rows[0].dtype)
    for target, row in zip(expected, rows, strict=True):
        target[tuple(map(slice, row.shape))] = row
    np.testing.assert_array_equal(actual.numpy(), expected, strict=True)


def assert_loads(dataset, expected, channels="mono", **options):
    seen = []
    for batch in al.Loader(dataset, channels=channels, **{"batch_size": 11} | options):
        rows = [chosen(expected[id], channels) for id in batch["id"]]
        assert_padded(batch["audio"], rows)
        assert batch["audio_lens"].tolist() == [row.shape[-1] for row in rows]
        seen += batch["id"]
    assert sorted(seen) == sorted(dataset["id"])


@pytest.mark.parametrize("channels", ["mono", "all", 0, 1, [1, 0, 1]], ids=str)
@pytest.mark.parametrize("store, shuffle", [("packed", True), ("packed", "blocks"), ("linked", True)])
def test_the_core_fills_every_row(corpus, store, shuffle, channels, core_path, left_to_python):
    stores, expected = corpus
    dataset = stores[store]
    if channels not in ("mono", "all", 0):
        ids = ", ".join(f"'{id}'" for id, samples in expected.items() if samples.shape[1] > 1)
        dataset = dataset.filter(f"id in ({ids})")
    assert_loads(dataset, expected, channels, shuffle=shuffle)
    assert not left_to_python


@pytest.mark.parametrize("channels", ["mono", "all", 0])
def test_without_the_core_batches_are_the_same(corpus, channels, monkeypatch):
    monkeypatch.setattr(native, "core", None)
    stores, expected = corpus
    assert_loads(stores["packed"], expected, channels)


def test_a_batch_that_is_larger_than_a_cache(tmp_path, core_path, left_to_python):
    names = [f"{number}.{suffix}" for number, suffix in enumerate(["wav", "flac"] * 4)]
    lengths = [300_001, *range(5001, 5008)]  # an odd width, so that the rows have every alignment
    expected = {
        name: write_audio(tmp_path / name, frames / RATE, seed=frames)[:, None]
        for name, frames in zip(names, lengths, strict=True)
    }
    manifest = write_jsonl(tmp_path / "m.jsonl", ({"id": name, "audio_filepath": name} for name in names))
    assert_loads(al.ingest(manifest, tmp_path / "store", jobs=1), expected)
    assert not left_to_python


def test_what_the_core_does_not_take_shares_a_batch_with_what_it_does(tmp_path, left_to_python):
    files = {"a.flac": {}, "b.wav": {}, "ulaw.wav": {"subtype": "ULAW"}, "c.aiff": {}}
    files |= {"three.wav": {"channels": 3}, "nine.wav": {"channels": 9}, "tiny.wav": {"seconds": 0.001}}
    expected = {name: write_audio(tmp_path / name, **options) for name, options in files.items()}
    manifest = write_jsonl(tmp_path / "m.jsonl", ({"id": name, "audio_filepath": name} for name in files))
    dataset = al.ingest(manifest, tmp_path / "store", jobs=1)
    assert_loads(dataset, {name: samples.reshape(len(samples), -1) for name, samples in expected.items()})
    assert left_to_python == set(files) - {"a.flac", "b.wav"}


def resampled(samples, rate, target):
    """Return what soxr makes of one clip alone, with the length that the manual gives."""
    expected = np.zeros((max((2 * len(samples) * target + rate) // (2 * rate), 1), *samples.shape[1:]), "f")
    alone = soxr.resample(samples, rate, target)
    expected[: len(alone)] = alone
    return expected


@pytest.mark.parametrize("shuffle", [True, "blocks"])
@pytest.mark.parametrize("channels", ["mono", "all", 0, [0, 0]], ids=str)
def test_resampled_rows_do_not_depend_on_their_batch(
    tmp_path, channels, shuffle, left_to_python, monkeypatch
):
    monkeypatch.setattr(native_batches, "STAGED_SAMPLES", 40_000)
    # 160 + 320 k frames at 16 kHz are a whole number and a half at 22,050 Hz, which soxr may round down.
    sizes = [(16000, 1120 + 320 * k) for k in range(0, 60, 2)] + [(48000, 900 + k) for k in range(20)]
    sizes += [(22050, 5000), (8000, 50_000), (44100, 7001)]
    expected = {}
    for number, (rate, frames) in enumerate(sizes):
        name = f"{number}.{'wav' if number % 3 else 'flac'}"
        samples = write_audio(tmp_path / name, frames / rate, rate, 1 + number % 2, number).reshape(
            frames, -1
        )
        samples = samples.mean(axis=1, keepdims=True) if channels == "mono" else samples
        expected[name] = samples if rate == 22050 else resampled(samples, rate, 22050)
    expected["left.aiff"] = resampled(write_audio(tmp_path / "left.aiff", 0.5, 16000)[:, None], 16000, 22050)
    manifest = write_jsonl(tmp_path / "m.jsonl", ({"id": name, "audio_filepath": name} for name in expected))
    dataset = al.ingest(manifest, tmp_path / "store", jobs=1)
    assert_loads(dataset, expected, channels, sample_rate=22050, batch_size=50, shuffle=shuffle)
    assert left_to_python == {"left.aiff"}


@pytest.fixture
def lossy(tmp_path):
    """A manifest of mp3 and Opus files. The core takes those whose names start with "plain"."""
    require(native.core and native.core.HAS_LIBMPG123 and native.core.HAS_LIBOPUS, "libmpg123 and libopus")
    random = np.random.default_rng(0)
    records = []

    def add(name, rate, channels, level=0.1, change=bytes, **record):
        path = tmp_path / name
        samples = (level * random.normal(size=(rate + 77, channels))).clip(-1, 1)
        options = {"format": "OGG", "subtype": "OPUS"} if path.suffix == ".opus" else {}
        soundfile.write(path, samples, rate, **options)
        path.write_bytes(change(path.read_bytes()))
        records.append({"id": name, "audio_filepath": name} | record)

    def without_xing(data):
        return data[data.index(data[:2], data.index(b"Xing")) :]

    def tagged(data):
        ape = b"APETAGEX" + bytes(4) + (40).to_bytes(4, "little") + bytes(56)
        return b"ID3\4\0\0\0\0\1\2" + bytes(130) + data + ape + b"TAG".ljust(128)

    for rate in (16000, 48000):
        for channels in (1, 2):
            add(f"plain-{rate}-{channels}.opus", rate, channels)
            add(f"plain-{rate}-{channels}.mp3", rate, channels)
            add(f"plain-no-xing-{rate}-{channels}.mp3", rate, channels, change=without_xing)
        add(f"plain-tagged-{rate}.mp3", rate, 1, change=tagged)
        add(f"loud-{rate}.mp3", rate, 1, level=0.9, change=without_xing)
        for suffix in ("mp3", "opus"):
            add(f"part-{rate}.{suffix}", rate, 1, offset=0.25, duration=0.5)
            add(f"joined-{rate}.{suffix}", rate, 1, change=lambda data: data * 2)
    return write_jsonl(tmp_path / "m.jsonl", records)


@pytest.mark.parametrize("channels", ["mono", "all"])
@pytest.mark.parametrize("link, shuffle", [(False, True), (False, "blocks"), (True, True)])
def test_whole_mp3_and_opus_clips_are_filled_by_the_core(lossy, link, shuffle, channels, left_to_python):
    dataset = al.ingest(lossy, lossy.parent / "store", link=link, jobs=1)
    options = {"batch_size": 9, "sample_rate": 16000, "channels": channels, "shuffle": shuffle}
    batches = list(al.Loader(dataset, **options))
    assert left_to_python == {id for id in dataset["id"] if not id.startswith("plain")}

    by_example = al.Loader(dataset, transform=lambda example: example, **options)
    for batch, other in zip(batches, by_example, strict=True):
        np.testing.assert_array_equal(batch["audio"], other["audio"])
        for id, row, length in zip(batch["id"], batch["audio"], batch["audio_lens"], strict=True):
            if id.startswith("plain-16000"):
                samples = chosen(soundfile.read(lossy.parent / id, always_2d=True)[0], channels)
                assert length == samples.shape[-1]
                np.testing.assert_allclose(row[tuple(map(slice, samples.shape))], samples, atol=1e-5, rtol=0)


def test_a_part_of_joined_flac_files_is_not_looked_for_in_the_wrong_one(tmp_path):
    links = [write_audio(tmp_path / f"{seed}.flac", 10, seed=seed) for seed in range(3)]
    (tmp_path / "all.flac").write_bytes(b"".join((tmp_path / f"{n}.flac").read_bytes() for n in range(3)))
    starts = range(0, 30, 3)
    records = [{"id": str(at), "audio_filepath": "all.flac", "offset": at, "duration": 2} for at in starts]
    dataset = al.ingest(write_jsonl(tmp_path / "m.jsonl", records), tmp_path / "store", jobs=1)
    assert_loads(dataset, {str(at): np.concatenate(links)[at * RATE :][: 2 * RATE, None] for at in starts})


def test_a_mix_has_numpys_bits_even_for_zeros_and_huge_floats(tmp_path, core_path, left_to_python):
    values = np.float32([0.0, -0.0, 1e-45, -1e-45, 1e38, 0.1, -0.7])
    pairs = np.stack(np.meshgrid(values, values), axis=-1).reshape(-1, 2)
    soundfile.write(tmp_path / "a.wav", pairs, RATE, "FLOAT")
    (batch,) = al.Loader(al.ingest(tmp_path / "a.wav", tmp_path / "store", jobs=1), batch_size=1)
    assert batch["audio"].numpy().tobytes() == pairs.mean(axis=1).tobytes()
    assert not left_to_python


def test_the_checksum_is_xxhashs_at_every_size(tmp_path, core_path, left_to_python):
    """The store's checksums are the xxhash library's, and a row that disagreed would be left to Python."""
    random = np.random.default_rng(0)
    sizes = [*range(1, 300), *range(830, 1030), 1919, 1920, 1921, 70_000]  # after a header of 128 bytes
    rows = [{"id": str(size), "x": random.integers(256, size=(2, size), dtype=np.uint8)} for size in sizes]
    rows = [row | {"y": row["x"][0]} for row in rows]
    arrays = {"x": al.Array(time_axis=1), "y": al.Array(time_axis=0)}
    dataset = ingest(rows, tmp_path / "store", arrays=arrays, audio_optional=True)
    by_id = {row["id"]: row for row in rows}
    for batch in al.Loader(dataset, batch_size=64, columns=["id", *arrays]):
        for name in arrays:
            assert_padded(batch[name], [by_id[id][name] for id in batch["id"]])
    assert not left_to_python


@pytest.mark.parametrize("has_core", [True, False])
def test_audio_and_arrays_are_filled_together(tmp_path, monkeypatch, has_core, left_to_python):
    rows = {row["id"]: row for row in make_rows()}
    dataset = ingest(list(rows.values()), tmp_path / "store")
    if not has_core:
        monkeypatch.setattr(native, "core", None)
    for batch in al.Loader(dataset, batch_size=4, columns=["id", "audio", *ARRAYS]):
        assert_padded(batch["audio"], [rows[id]["audio"]["array"] / np.float32(2**15) for id in batch["id"]])
        for name in ARRAYS:
            assert_padded(batch[name], [rows[id][name] for id in batch["id"]])
    assert left_to_python == (set() if has_core else set(rows))


def change(path, position):
    """Change one bit of a file, and keep its size and time."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[position] ^= 4
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def three_files(folder, suffix, **options):
    expected = {id: write_audio(folder / f"{id}.{suffix}", 2, seed=ord(id))[:, None] for id in "abc"}
    records = [{"id": id, "audio_filepath": f"{id}.{suffix}", "duration": 2} for id in expected]
    records = [record | {"sample_rate": RATE} for record in records]
    return al.ingest(write_jsonl(folder / "m.jsonl", records), folder / "store", jobs=1, **options), expected


@pytest.mark.parametrize("probe", [True, False])
def test_a_damaged_linked_flac_is_an_error_with_its_id(tmp_path, probe, core_path):
    dataset, expected = three_files(tmp_path, "flac", link=True, probe=probe)
    assert_loads(dataset, expected)
    change(tmp_path / "b.flac", 20_000)
    with pytest.raises(DataError, match=r"Row 'b'.*(damaged|checksum)"):
        list(al.Loader(dataset, batch_size=3))
    with pytest.raises(DataError, match=r"Row 'b'.*(damaged|checksum)"):
        dataset.get("b")
    (batch,) = al.Loader(dataset, batch_size=3, on_error="skip")
    assert sorted(batch["id"]) == ["a", "c"]


@pytest.mark.parametrize("fault", ["changed", "cut", "missing"])
def test_a_damaged_shard_is_an_error_with_its_id(tmp_path, fault, core_path):
    dataset, _ = three_files(tmp_path, "wav")
    (shard,) = tmp_path.glob("store/shards/*.tar")
    ((offset,),) = dataset.sql("select audio.offset from manifest where id = 'c'").rows()
    if fault == "changed":
        change(shard, offset + 1000)
    elif fault == "cut":
        os.truncate(shard, offset + 1000)
    else:
        shard.unlink()
    with pytest.raises(DataError, match=r"Row 'c'.*(checksum|cut short|cannot be read)"):
        list(al.Loader(dataset.filter("id = 'c'"), batch_size=3))


def test_a_linked_file_that_has_grown_is_an_error(tmp_path):
    dataset, _ = three_files(tmp_path, "wav", link=True)
    with open(tmp_path / "b.wav", "ab") as file:
        file.write(b"more")
    with pytest.raises(DataError, match=r"Row 'b'.*has changed"):
        list(al.Loader(dataset, batch_size=3))
