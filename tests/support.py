"""What many tests need: the shared corpora, the command line, and small made-up inputs."""

import io
import json
import os
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import soundfile

import audiolake as al
from audiolake.cli import main

PROJECT = Path(__file__).resolve().parent.parent
SHARED = Path(os.environ.get("AUDIOLAKE_SHARED", PROJECT.parent / "shared"))
COMMAND = [sys.executable, "-m", "audiolake"]


def require(present, what):
    """Skip visibly without something that the test needs; in CI, fail."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing")


def shared(name):
    require((SHARED / name).exists(), SHARED / name)
    return SHARED / name


def program(name):
    require(shutil.which(name), name)
    return name


class Result(NamedTuple):
    status: int
    out: str
    err: str


def cli(*arguments):
    """Run the command line in this process. An uncaught exception (a traceback) fails the test."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", newline="", write_through=True) for _ in range(2))
    argv, sys.argv = sys.argv, ["audiolake", *map(str, arguments)]
    try:
        with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stop:
            main()
    finally:
        sys.argv = argv
    return Result(stop.value.code or 0, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


def python(code, *arguments, **options):
    """Run Python source in a fresh process and return what it prints."""
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def write_audio(path, seconds=0.5, rate=8000, channels=1, seed=0, **options):
    """Write noise, in which any shift or mix-up shows, and return it as soundfile reads it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(seed).uniform(-0.5, 0.5, (round(seconds * rate), channels))
    soundfile.write(path, noise, rate, **options)
    return soundfile.read(path, dtype="float32")[0]


def write_jsonl(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))
    return path


def ffmpeg_samples(path):
    """Decode with the ffmpeg program, to interleaved float32."""
    command = [program("ffmpeg"), "-v", "error", "-i", f"file:{path}", "-f", "f32le", "-"]
    return np.frombuffer(subprocess.run(command, capture_output=True, check=True).stdout, np.float32)


def store_without_audio(folder, records, **options):
    """Ingest records of `id`, `duration` and anything else, linked to audio that is never opened."""
    manifest = write_jsonl(folder / "rows.jsonl", ({"audio_filepath": "/absent.wav", **r} for r in records))
    return al.ingest(manifest, folder / "store", link=True, probe=False, jobs=1, **options)


def without_sums(dataset):
    """Make a dataset's files like the first release's, which hold no checksums before their footers."""
    for path in map(Path, dataset.files()):
        data = path.read_bytes()
        assert data.count(b"ALSUMS01") == 1
        path.write_bytes(data.replace(b"ALSUMS01", bytes(8)))
    return dataset
