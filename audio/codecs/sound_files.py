"""Opening a file with libsndfile, through soundfile."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, Any, Self

from audiolake.base.errors import AudioError
from audiolake.base.files.blob import Blob, BlobFile

SKIP_FRAMES = 1 << 18  # decoded at a time on the way to a frame that cannot be sought


@contextmanager
def opened(blob: Blob, format: str, *, copied: bool = False) -> Iterator[Any]:
    """Give a SoundFile that also has `go_to(frame)`, and turn its errors into ours.

    Args:
        blob: The file.
        format: What `sniff` gave for it.
        copied: Give libsndfile its own copy, where the system has files in memory. Otherwise it calls back
            into Python for bytes, which takes the GIL twice for each MPEG frame.
    """
    import soundfile

    can_copy = copied and hasattr(os, "memfd_create")
    try:
        with (
            _in_memory(blob) if can_copy else BlobFile(blob) as source,
            _forward_only()(source, closefd=False) as file,
        ):
            yield file
    except soundfile.LibsndfileError as error:
        cause = error.error_string.removeprefix("Error : ").rstrip(".")
        raise AudioError(f"the {format} file is cut short or damaged ({cause})") from None


class Output:
    """A file for libsndfile to write to. It cannot pass an error on, so `with` raises the first one."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._errno: int | None = None

    def write(self, data: bytes) -> int:
        return self._tried(lambda: self._file.write(data))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._tried(lambda: self._file.seek(offset, whence))

    def tell(self) -> int:
        return self._tried(self._file.tell)

    def _tried(self, step: Callable[[], int]) -> int:
        try:
            return step()
        except OSError as error:
            self._errno = self._errno or error.errno or errno.EIO
            return 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._errno:
            raise OSError(self._errno, os.strerror(self._errno), self._file.name) from None


@contextmanager
def _in_memory(blob: Blob) -> Iterator[int]:
    """Give the descriptor of a nameless file that holds the blob."""
    descriptor = os.memfd_create("audio")
    try:
        written = 0
        while written < blob.size:
            written += os.pwrite(descriptor, blob.read(written, blob.size), written)
        yield descriptor
    finally:
        os.close(descriptor)


@cache
def _forward_only() -> type:
    """Return the class of the files. It is made on first use, so that soundfile is imported only then."""
    import soundfile

    class ForwardOnly(soundfile.SoundFile):
        def seekable(self) -> bool:
            return False  # or soundfile seeks after each read, which resets a lossy decoder

        def go_to(self, frame: int) -> None:
            if super().seekable():
                self.seek(frame)
                return
            for done in range(0, frame, SKIP_FRAMES):  # GSM and G.721 decode only from their start
                self.read(min(SKIP_FRAMES, frame - done), "float32")

    return ForwardOnly
