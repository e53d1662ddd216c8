"""The import formats, and telling which one a source is."""

from collections.abc import Iterator, Sequence

from audiolake.formats.readers import folder, lhotse, nemo
from audiolake.formats.source import Chunk, Format, ReadOptions
from audiolake.store import storage
from audiolake.store.errors import DataError, check_choice

# Asked in this order, so the most particular come first.
FORMATS: dict[str, Format] = {"nemo": nemo, "lhotse": lhotse, "folder": folder}


def format_of(path: str) -> str:
    for name, module in FORMATS.items():
        if module.detect(path):
            return name
    raise DataError(
        f"{path} is empty or in no format that audiolake knows. "
        f"Name its format with --format, one of: {', '.join(FORMATS)}."
    )


def chunks(paths: Sequence[str], format: str | None, options: ReadOptions) -> Iterator[Chunk]:
    """Check the sources now, and return their chunks. Sources of one format are read together."""
    if format is not None:
        check_choice("format", format, FORMATS)
    grouped: dict[str, list[str]] = {}
    for path in paths:
        if not storage.is_folder(path) and storage.stat(path) is None:
            raise DataError(f"{path} does not exist. Check the path.")
        grouped.setdefault(format or format_of(path), []).append(path)
    return (chunk for name, group in grouped.items() for chunk in FORMATS[name].chunks(group, options))
