"""Each contestant's way to padded batches of audio, set up as its own documentation advises.

A feed imports what it needs and returns a function that yields (audio, lengths) for one epoch.
"""

import io
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from benchmarks.trial import Trial, audiolake
from benchmarks.workloads import BATCH_SECONDS
from benchmarks.workloads.clips import signature

Epoch = Callable[[], Iterable[tuple[Any, Any]]]
CLIPS_PER_BATCH = 70  # about 600 s, for peers that batch by count


def tally(batches: Iterable[tuple[Any, Any]]) -> list[int]:
    """Count clips and samples, and sum the clips' signatures, as `Clips.totals` does."""
    found = [
        (1, n, signature(clip, n))
        for audio, lengths in batches
        for clip, n in zip(np.asarray(audio), map(int, lengths), strict=True)
    ]
    return list(np.sum(found, axis=0).tolist())


def drain(trial: Trial, feed: Callable[..., Epoch], *arguments: Any) -> list[int]:
    epoch = feed(*arguments)
    with trial.timed():
        return tally(epoch())


def ours(store: Path, settings: dict[str, Any] | None = None) -> Epoch:
    import torch  # noqa: F401

    al = audiolake("loaders.loader")
    options = {"max_duration": BATCH_SECONDS, "columns": ["audio", "text"]} | (settings or {})
    return lambda: ((batch["audio"], batch["audio_lens"]) for batch in al.Loader(al.open(store), **options))


def lhotse(path: Path) -> Epoch:
    """A cut manifest over loose files, or a Shar folder."""
    from lhotse import CutSet
    from lhotse.dataset import AudioSamples, DynamicBucketingSampler

    def epoch() -> Iterator[Any]:
        cuts = (
            CutSet.from_shar(in_dir=path, shuffle_shards=True)
            if path.is_dir()
            else CutSet.from_jsonl_lazy(path)
        )
        bins = [3, 4.5, 6, 7.5, 9, 11, 14, 18, 23]  # given, so that no pass is spent estimating them
        return map(
            AudioSamples(),
            DynamicBucketingSampler(cuts, max_duration=BATCH_SECONDS, shuffle=True, duration_bins=bins),
        )

    return epoch


def decoded(data: bytes) -> np.ndarray:
    return soundfile.read(io.BytesIO(data), dtype="float32")[0]


def padded(clips: list[Any]) -> tuple[Any, list[int]]:
    import torch

    return torch.nn.utils.rnn.pad_sequence(list(map(torch.as_tensor, clips)), batch_first=True), list(
        map(len, clips)
    )


def webdataset(tars: list[Path], codec: str) -> Epoch:
    import webdataset as wds

    shards = wds.WebDataset(list(map(str, tars)), shardshuffle=100, empty_check=False)
    return lambda: (
        shards.shuffle(1000).map(lambda sample: decoded(sample[codec])).batched(CLIPS_PER_BATCH, padded)
    )


def _shuffled_batches(count: int) -> list[list[int]]:
    order = np.random.default_rng(0).permutation(count).tolist()
    return [order[at : at + CLIPS_PER_BATCH] for at in range(0, count, CLIPS_PER_BATCH)]


def lance(path: Path) -> Epoch:
    import lance
    import torch  # noqa: F401

    def epoch() -> Iterator[Any]:
        table = lance.dataset(path)
        for rows in _shuffled_batches(table.count_rows()):
            yield padded(list(map(decoded, table.take(rows, ["audio", "text"])["audio"].to_pylist())))

    return epoch


def hugging_face(path: Path) -> Epoch:
    import datasets
    import torchcodec.decoders  # noqa: F401

    def epoch() -> Iterator[Any]:
        table = datasets.load_from_disk(path)
        for rows in _shuffled_batches(len(table)):
            yield padded([clip.get_all_samples().data[0] for clip in table[rows]["audio"]])

    return epoch


def decoder_alone(paths: list[Path]) -> Epoch:
    """The limit: bytes already in memory, decoded and thrown away."""
    import miniaudio

    files = [path.read_bytes() for path in paths]

    def decode(data: bytes) -> np.ndarray:
        if data.startswith(b"fLaC"):
            return np.frombuffer(miniaudio.flac_read_f32(data).samples, np.float32)
        return np.multiply(np.frombuffer(data, "<i2", offset=44), np.float32(1 / 32768), dtype=np.float32)

    return lambda: ((clip[None], [len(clip)]) for clip in map(decode, files))
