"""The rules by which NeMo, Kaldi, Lhotse and `datasets` read an export."""

import json
import wave

import numpy as np
import pyarrow as pa
import pytest
from support import write_audio, write_jsonl

import audiolake as al
from audiolake.formats.export import batches
from audiolake.formats.writers.lhotse_json import recordings


def ingest(folder, rows, **options):
    write_audio(folder / "a.wav", 2)
    manifest = write_jsonl(folder / "rows.jsonl", ({"audio_filepath": "a.wav", **row} for row in rows))
    return al.ingest(manifest, folder / "store", jobs=1, **options)


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def table(path):
    return dict(line.split(" ", 1) for line in path.read_text().splitlines())


@pytest.mark.parametrize(
    "format, name", [("nemo", "manifest.json"), ("nemo-tarred", "tarred_audio_manifest.json")]
)
def test_nemo_skips_no_good_row_and_gets_its_rttm_back(tmp_path, format, name):
    (tmp_path / "a.rttm").write_text("SPEAKER a 1 1.25 0.5 <NA> <NA> ann <NA> <NA>\n")
    good = {
        "id": "good",
        "_skipme": False,
        "offset": 1,
        "duration": 1,
        "rttm_filepath": "a.rttm",
        "text": "-",
    }
    dataset = ingest(tmp_path, [good, {"id": "bad", "_skipme": "too noisy"}])
    dataset.export(tmp_path / "out", format, jobs=1)
    (line,) = json_lines(tmp_path / "out" / name)
    assert not line["_skipme"]
    with open(line["rttm_filepath"]) as file:
        _, recording, _, start, duration, _, _, speaker, _, _ = file.read().split()
    assert line["audio_filepath"].endswith(f"{recording}.wav")
    assert (float(start) - line.get("offset", 0), float(duration), speaker) == (0.25, 0.5, "ann")
    again = al.ingest(tmp_path / "out", tmp_path / "again", jobs=1)
    assert again.to_arrow()["supervisions"] == dataset.to_arrow()["supervisions"]


@pytest.mark.parametrize("link", [False, True])
def test_kaldi_gets_16_bits_a_language_for_all_and_distinct_keys(tmp_path, caplog, link):
    files = {"a b": ("24.wav", "PCM_24"), "a~20b": ("float.wav", "FLOAT"), "c": ("24.flac", "PCM_24")}
    samples = [write_audio(tmp_path / name, subtype=subtype) for name, subtype in files.values()]
    rows = [{"id": id, "audio_filepath": name} for id, (name, _) in files.items()]
    ingest(tmp_path, [*rows, {"id": "d", "lang": "en"}], link=link).export(tmp_path / "out", "kaldi", jobs=1)
    paths = table(tmp_path / "out/wav.scp")
    assert table(tmp_path / "out/utt2lang") == {"a~20b": "und", "a~7E20b": "und", "c": "und", "d": "en"}
    assert (paths["d"] == str(tmp_path / "a.wav")) == link
    for path, expected in zip(paths.values(), samples, strict=False):
        with wave.open(path) as file:
            assert file.getsampwidth() == 2
            written = np.frombuffer(file.readframes(file.getnframes()), np.int16)
        assert np.abs(written - expected * 32768).max() <= 0.5
    assert "rounded" in caplog.text and "`und`" in caplog.text


def test_lhotse_gets_a_url_for_remote_audio():
    counts = pa.array([1, 1])
    spans = {
        "path": pa.array(["s3://b/a.wav", "/a.wav"]),
        "channels": counts,
        "rate": counts,
        "total_frames": counts,
    }
    written = recordings(pa.array(["a", "b"]), spans, "file").to_pylist()
    assert [each["sources"][0]["type"] for each in written] == ["url", "file"]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"shards": 2}])
def test_load_dataset_finds_each_row_in_its_split(tmp_path, monkeypatch, options):
    import datasets

    monkeypatch.setattr(batches, "AUDIO_SECONDS", 2)  # a batch for each row
    splits = ["train", "test", "train", "dev-clean", None, "test"]
    dataset = ingest(tmp_path, [{"id": str(number), "split": split} for number, split in enumerate(splits)])
    dataset.export(tmp_path / "out", "hf", jobs=1, **options)
    loaded = datasets.load_dataset(str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))
    ids = {name: rows.data["id"].to_pylist() for name, rows in loaded.items()}
    assert ids == {"train": ["0", "2"], "test": ["1", "5"], "dev_clean": ["3"], "unassigned": ["4"]}
    again = al.ingest(tmp_path / "out", tmp_path / "again", jobs=1)
    assert sorted(zip(again["id"], again["split"], strict=True)) == list(zip("012345", splits, strict=True))


@pytest.mark.parametrize(
    ("sql", "written"),
    [
        ("nullif(id, 'b')", ["a", None]),
        ("if(id = 'a', 1.5, 'nan'::DOUBLE)", [1.5, None]),
        ("{'x': 1, 'y': if(id = 'a', 1, 'inf'::FLOAT)}", [{"x": 1, "y": 1}, {"x": 1}]),
        ("[[{'x': nullif(id, 'b'), 'y': 2}]]", [[[{"x": "a", "y": 2}]], [[{"y": 2}]]]),
        ("""'"x":null, "__channel":[0]'""", ['"x":null, "__channel":[0]'] * 2),
    ],
)
def test_lhotse_cuts_leave_out_a_null_at_any_depth(tmp_path, sql, written):
    ds = ingest(tmp_path, [{"id": "a", "n": 1}, {"id": "b", "n": 2}])
    ds.update(value=sql).export(tmp_path / "cuts.jsonl", "lhotse")
    expected = [{"n": n} if value is None else {"n": n, "value": value} for n, value in enumerate(written, 1)]
    assert [cut["custom"] for cut in json_lines(tmp_path / "cuts.jsonl")] == expected
