"""An archive gives what its unpacked folder gives, without taking that folder's room."""

import io
import os
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

import corpora
import numpy as np
import pytest
from support import cli, write_audio, write_jsonl

import audiolake as al
from audiolake.formats.archives import kinds, unpack
from audiolake.formats.ingest import pack
from audiolake.formats.parsing import tar

WORDS = {"a": "red apple", "b": "blue boat", "c": "grüne Tür"}


@pytest.fixture
def corpus(tmp_path):
    """voice/ in the layout of LJ Speech. Return each id's text and samples."""
    lines = "".join(f"{id}|{text}\n" for id, text in WORDS.items())
    samples = {id: write_audio(tmp_path / f"voice/wavs/{id}.wav", seed=ord(id)) for id in WORDS}
    (tmp_path / "voice/metadata.csv").write_text(lines)
    (tmp_path / "in").mkdir()
    return {id: (WORDS[id], samples[id]) for id in WORDS}


def packed(path, folder, *names):
    """Pack with the tar program, or for a zip with Python's."""
    if path.suffix != ".zip":
        subprocess.run(["tar", "-C", folder, "-caf", path, *names], check=True)
        return path
    method = zipfile.ZIP_STORED if "stored" in path.name else zipfile.ZIP_DEFLATED
    with zipfile.ZipFile(path, "w", method) as archive:
        for name in names:
            for file in [folder / name, *sorted((folder / name).rglob("*"))]:
                archive.write(file, file.relative_to(folder))
    return path


def heard(dataset):
    return {row["id"].rpartition("/")[2]: (row.get("text"), row["audio"]) for row in dataset}


def ingest(source, tmp_path, **options):
    return al.ingest(source, tmp_path / "store", **{"jobs": 1} | options)


@pytest.mark.parametrize("name", ["v.tar", "v.tar.gz", "v.tar.bz2", "v.tar.xz", "v.zip", "stored.zip"])
def test_an_archive_is_its_folder(name, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(tar, "_PIECE_BYTES", 1024)
    source = packed(tmp_path / "in" / name, tmp_path, "voice")
    dataset = ingest(source, tmp_path)
    assert ingest(source, tmp_path).ingested.unchanged == 3
    source.unlink()
    np.testing.assert_equal(heard(dataset), corpus)
    assert dataset.verify(deep=True, jobs=1).ok
    assert len(list(tmp_path.glob("store/shards/*"))) == 1


@pytest.mark.parametrize(("name", "is_linked"), [("v.tar", True), ("stored.zip", True), ("v.tgz", False)])
def test_uncompressed_members_can_be_linked(name, is_linked, corpus, tmp_path):
    source = packed(tmp_path / "in" / name, tmp_path, "voice")
    dataset = ingest(source, tmp_path, link=True, probe=False)
    assert (dataset.sql("select audio.path from manifest").item(0, 0) == str(source)) == is_linked
    np.testing.assert_equal(heard(dataset), corpus)


def test_audio_takes_no_room_in_the_temporary_folder(corpus, tmp_path, monkeypatch):
    corpus["a"] = (WORDS["a"], write_audio(tmp_path / "voice/wavs/a.wav", seconds=150))
    source = packed(tmp_path / "in/v.tar.gz", tmp_path, "voice")
    scratch, sizes, pack_audio = tmp_path / "scratch", [], pack.pack_audio
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    def measure_and_pack(state):
        sizes.append(sum(file.stat().st_size for file in scratch.rglob("*")))
        pack_audio(state)

    monkeypatch.setattr(pack, "pack_audio", measure_and_pack)
    np.testing.assert_equal(heard(ingest(source, tmp_path)), corpus)
    assert 0 < sizes[0] < 100_000
    assert not list(scratch.iterdir())


def test_without_an_archive_a_kill_would_leave_nothing_in_the_temporary_folder(corpus, tmp_path, monkeypatch):
    scratch, listings, pack_audio = tmp_path / "scratch", [], pack.pack_audio
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    def list_and_pack(state):
        listings.append(os.listdir(scratch))
        pack_audio(state)

    monkeypatch.setattr(pack, "pack_audio", list_and_pack)
    np.testing.assert_equal(heard(ingest(tmp_path / "voice", tmp_path)), corpus)
    assert listings == [[]]


@pytest.mark.parametrize("audio", ["wavs.zip", "wavs.tar", "wavs.tar.gz"])
@pytest.mark.parametrize("how", ["folder", "together", "root"])
def test_a_manifest_finds_its_audio_in_an_archive(audio, how, corpus, tmp_path):
    archive = packed(tmp_path / "in" / audio, tmp_path / "voice/wavs", "a.wav", "b.wav", "c.wav")
    prefix = "wavs/" if how == "together" else ""
    rows = [{"audio_filepath": f"{prefix}{id}.wav", "text": text} for id, text in WORDS.items()]
    manifest = write_jsonl(tmp_path / "in/train.jsonl", rows)
    source = {"folder": tmp_path / "in", "together": [manifest, archive], "root": manifest}[how]
    np.testing.assert_equal(heard(ingest(source, tmp_path, root=archive if how == "root" else None)), corpus)


@pytest.mark.parametrize("together", [True, False])
def test_the_parts_of_a_corpus_are_one_folder(together, corpus, tmp_path):
    parts = [
        packed(tmp_path / "in/audio-1.tar.gz", tmp_path, "voice/wavs/a.wav"),
        packed(tmp_path / "in/audio-2.tar", tmp_path, "voice/wavs/b.wav", "voice/wavs/c.wav"),
        packed(tmp_path / "in/text.zip", tmp_path, "voice/metadata.csv"),
    ]
    np.testing.assert_equal(heard(ingest(parts if together else tmp_path / "in", tmp_path)), corpus)


def test_archives_that_use_the_same_names_stay_apart(tmp_path):
    expected = []
    for seed, name in enumerate(["one", "two"]):
        expected.append(write_audio(tmp_path / "clips/x.wav", seed=seed))
        packed(tmp_path / f"{name}.zip", tmp_path, "clips")
    dataset = ingest([tmp_path / "one.zip", tmp_path / "two.zip"], tmp_path)
    np.testing.assert_equal([row["audio"] for row in dataset], expected)


@pytest.mark.parametrize("inner", ["wavs.tar.gz", "wavs.tar"])
@pytest.mark.parametrize("link", [False, True])
def test_an_archive_inside_an_archive(inner, link, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(unpack, "SHARED_BELOW", 1000)
    packed(tmp_path / "voice" / inner, tmp_path / "voice", "wavs")
    shutil.rmtree(tmp_path / "voice/wavs")
    source = packed(tmp_path / "in/v.tgz", tmp_path, "voice")
    np.testing.assert_equal(heard(ingest(source, tmp_path, link=link)), corpus)


def test_aishell_as_it_is_downloaded(tmp_path):
    texts = corpora.aishell(tmp_path / "data_aishell")
    audio = tmp_path / "data_aishell/wav"
    for speaker in list(audio.glob("*/*")):
        packed(audio / f"{speaker.name}.tar.gz", audio, speaker.relative_to(audio))
        shutil.rmtree(speaker.parent)
    dataset = ingest(packed(tmp_path / "data_aishell.tgz", tmp_path, "data_aishell"), tmp_path)
    assert {id: text for id, (text, _) in heard(dataset).items()} == texts


def test_an_archive_beside_its_unpacked_copy_adds_nothing(corpus, tmp_path):
    packed(tmp_path / "in/download.zip", tmp_path, "voice")
    shutil.move(tmp_path / "voice", tmp_path / "in")
    dataset = ingest(tmp_path / "in", tmp_path, link=True)
    assert len(dataset) == 3
    assert not list(tmp_path.glob("store/shards/*"))


@pytest.mark.slow
def test_workers_see_the_members(corpus, tmp_path):
    for id, text in WORDS.items():
        write_jsonl(tmp_path / f"voice/{id}.jsonl", [{"audio_filepath": f"wavs/{id}.wav", "text": text}])
    (tmp_path / "voice/metadata.csv").unlink()
    source = packed(tmp_path / "in/v.tar.gz", tmp_path, "voice")
    np.testing.assert_equal(heard(ingest(source, tmp_path, jobs=2, codec="flac")), corpus)


@pytest.mark.parametrize("name", ["v.zip", "v.tar.gz", "v.tar"])
def test_an_archive_at_a_url(name, corpus, website, tmp_path):
    packed(website.folder / name, tmp_path, "voice")
    np.testing.assert_equal(heard(ingest(f"{website.endpoint}/{name}", tmp_path)), corpus)


def test_an_archive_in_a_bucket_and_a_store_in_one(corpus, bucket, tmp_path):
    from audiolake.base.files import storage

    storage.write(f"{bucket}/in/v.zip", packed(tmp_path / "v.zip", tmp_path, "voice").read_bytes())
    first = al.ingest(f"{bucket}/in", f"{bucket}/store", jobs=1)
    np.testing.assert_equal(heard(ingest(first, tmp_path)), corpus)


def test_names_and_links_never_lead_outside(corpus, tmp_path):
    clip = (tmp_path / "voice/wavs/a.wav").read_bytes()
    with tarfile.open(tmp_path / "in/x.tar.gz", "w:gz") as archive:
        for name in ["ok.wav", "../up.wav", f"{tmp_path}/absolute.wav", "door/through.wav", "notes.md"]:
            info = tarfile.TarInfo(name)
            info.size = len(clip)
            archive.addfile(info, io.BytesIO(clip))
        links = {"same.wav": "ok.wav", "out.wav": f"{tmp_path}/voice/wavs/b.wav", "door": str(tmp_path)}
        for name, target in (links | {"climb.wav": "../voice/wavs/b.wav", "loop.wav": "loop.wav"}).items():
            info = tarfile.TarInfo(name)
            info.type, info.linkname = tarfile.SYMTYPE, target
            archive.addfile(info)
    before = set(tmp_path.rglob("*"))
    with pytest.raises(al.DataError, match=r"\.\./up\.wav points outside.*--on-error skip"):
        ingest(tmp_path / "in/x.tar.gz", tmp_path)
    assert set(tmp_path.rglob("*")) == before

    dataset = ingest(tmp_path / "in/x.tar.gz", tmp_path, on_error="skip")
    np.testing.assert_equal(
        heard(dataset), dict.fromkeys(["ok", "same", "absolute", "through"], (None, corpus["a"][1]))
    )
    assert dataset.ingested.skipped == 5
    assert {path for path in tmp_path.rglob("*") if "store" not in path.parts} == before


@pytest.mark.parametrize("name", ["v.tar", "v.tar.gz", "v.tar.bz2", "v.tar.xz", "v.zip", "stored.zip"])
@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_a_damaged_archive_is_refused(name, damage, corpus, tmp_path):
    source = packed(tmp_path / "in" / name, tmp_path, "voice")
    data = bytearray(source.read_bytes())
    # A plain tar has checksums only for its headers.
    data[512 + 10 if name == "v.tar" else len(data) // 2] ^= damage == "flipped"
    source.write_bytes(data[: len(data) // 2] if damage == "cut" else data)
    result = cli("ingest", source, tmp_path / "store", "--jobs", 1)
    assert result.status == 1
    assert name in result.err and "again" in result.err
    assert not (tmp_path / "store").exists()


def test_bad_audio_is_named_by_its_archive_and_member(corpus, tmp_path):
    os.truncate(tmp_path / "voice/wavs/b.wav", 1000)
    with pytest.raises(al.DataError, match=r"v\.zip!/voice/wavs/b\.wav: the file is cut short"):
        ingest(packed(tmp_path / "in/v.zip", tmp_path, "voice"), tmp_path)


@pytest.mark.parametrize(
    ("names", "kind"),
    [
        ("a.wav a.txt b.wav b.json README.md", "SHARD"),
        ("a.wav b.wav c.wav a.json b.json c.json", "SHARD"),
        ("a.wav a.txt b.txt", "SHARD"),  # with a broken sample
        ("a.wav b.wav LICENSE", "AUDIO"),
        ("a.wav a.txt list.csv", "FOLDER"),
        ("wav/a.wav txt/a.txt", "FOLDER"),
        ("a.wav a.srt", "FOLDER"),
        ("a.wav a.wav.trn", "FOLDER"),
        ("a.wav a.json a.rttm", "SHARD"),
        ("text wav.scp a.wav", "FOLDER"),
    ],
)
def test_shards_are_told_from_folders(names, kind, tmp_path):
    with tarfile.open(tmp_path / "x.tar", "w") as archive:
        for name in names.split():
            archive.addfile(tarfile.TarInfo(name))
    assert kinds.glance(str(tmp_path / "x.tar")).kind.name == kind


@pytest.mark.slow
@pytest.mark.parametrize("zipped", [False, True])
def test_what_save_to_disk_wrote(zipped, corpus, tmp_path):
    import datasets
    import pyarrow as pa

    def split(ids):
        clips = [
            {"bytes": (tmp_path / f"voice/wavs/{id}.wav").read_bytes(), "path": f"{id}.wav"} for id in ids
        ]
        table = pa.table({"audio": clips, "text": [WORDS[id] for id in ids], "label": [1] * len(ids)})
        features = {"audio": datasets.Audio(), "text": datasets.Value("string")}
        features["label"] = datasets.ClassLabel(names=["no", "yes"])
        return datasets.Dataset(table, info=datasets.DatasetInfo(features=datasets.Features(features)))

    saved = tmp_path / "saved"
    splits = datasets.DatasetDict({"train": split("ab"), "other.clean": split("c")})
    splits.save_to_disk(saved, num_shards={"train": 2, "other.clean": 1})
    shutil.copy(saved / "train/data-00000-of-00002.arrow", saved / "train/cache-0123.arrow")

    dataset = ingest(packed(tmp_path / "s.zip", tmp_path, "saved") if zipped else saved, tmp_path)
    np.testing.assert_equal(heard(dataset), corpus)
    labels = dataset.sql("select split, label from manifest order by text desc").rows()
    assert labels == [("train", "yes"), ("other.clean", "yes"), ("train", "yes")]
    assert len(al.ingest(saved / "train", tmp_path / "one", jobs=1)) == 2

    file = Path(saved / "train/data-00001-of-00002.arrow")
    os.truncate(file, file.stat().st_size - 8)
    with pytest.raises(al.DataError, match=r"00001-of-00002\.arrow.*cut short"):
        al.ingest(saved, tmp_path / "cut", jobs=1)


def test_a_dry_run_of_an_archive_writes_nothing(corpus, tmp_path):
    account = ingest(packed(tmp_path / "in/v.tgz", tmp_path, "voice"), tmp_path, dry_run=True)
    assert (account.rows, account.with_text, account.problems) == (3, 3, 0)
    assert account.read["archive"].example.endswith("v.tgz")
    assert not (tmp_path / "store").exists()
