"""A speech corpus as a table: SQL over Parquet, audio in tar shards, and torch batches out of any filter.

>>> import audiolake as al
>>> ds = al.ingest("LibriSpeech/dev-clean", "corpus")
>>> for batch in al.Loader(ds.filter("duration between 1 and 20"), max_duration=600):
...     batch["audio"], batch["audio_lens"], batch["text"]
"""

from audiolake.dataset import Dataset, open
from audiolake.ingesting import ingest
from audiolake.store.errors import (
    AudiolakeError,
    ConflictError,
    DataError,
    QueryError,
    UsageError,
    WorkerError,
)

__version__ = "0.1.0"
__all__ = [
    "AudiolakeError",
    "ConflictError",
    "DataError",
    "Dataset",
    "QueryError",
    "UsageError",
    "WorkerError",
    "ingest",
    "open",
]
