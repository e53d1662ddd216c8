import numpy as np
import pytest
from support import write_audio, write_jsonl

import audiolake as al

IDS = ["plain", "a.b/c.d", "007", "é 中文", "x-sub1", "Plain", "long" * 40]


@pytest.fixture(scope="session")
def varied(tmp_path_factory):
    """Whole files and segments under hard ids, and the samples of each."""
    folder = tmp_path_factory.mktemp("varied")
    long = write_audio(folder / "long.flac", 20)
    samples, rows = {}, []
    for index, id in enumerate(IDS):
        row = {
            "id": id,
            "text": f"naïve “{index}” 中",
            "speaker": f"s{index % 3}",
            "lang": "en",
            "score": index / 2,
        }
        if index % 2:
            samples[id] = long[index * 8000 : index * 8000 + 4000]
            row |= {"audio_filepath": "long.flac", "offset": index, "duration": 0.5}
        else:
            row["audio_filepath"] = name = f"{index}.{'flac' if index else 'wav'}"
            samples[id] = write_audio(folder / name, 0.3, seed=index + 1)
        rows.append(row)
    samples = {id: np.asarray(clip) for id, clip in samples.items()}
    return al.ingest(write_jsonl(folder / "rows.jsonl", rows), folder / "store", jobs=1), samples
