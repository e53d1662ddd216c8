"""Reading text files, compressed or not, in blocks of whole lines."""

import codecs
import json
import lzma
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from audiolake.base.errors import DataError, UsageError
from audiolake.base.files import storage

BLOCK_BYTES = 8 << 20
HEAD_BYTES = 1 << 16
MAX_LINE_BYTES = 64 << 20
NOT_UTF8 = "the text is not UTF-8. Name its encoding, such as --encoding cp1252, or save it as UTF-8"
HOLDS_NUL = (
    "holds a NUL character (byte 0), which is no text. "
    "Remove it, or name the file's encoding, such as --encoding utf-16-le"
)
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ\0": "xz"}
_COMPRESSIONS |= {b"BZh%d1AY" % level: "bz2" for level in range(1, 10)}
_MARKED_ENCODINGS = ("utf-8-sig", "utf-16", "utf-32")  # what `json.detect_encoding` calls a byte-order mark


class Block(NamedTuple):
    """Whole lines of a file, as UTF-8."""

    path: str
    data: bytes
    first_line: int
    numbers: np.ndarray | None = None  # each line's number, where they do not simply count up

    @property
    def key(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.data)

    def line_numbers(self) -> np.ndarray:
        if self.numbers is not None:
            return self.numbers
        return np.arange(count_lines(self.data)) + self.first_line

    def decode(self) -> str:
        """Return the lines as text. DataError names the first line that is not UTF-8, or holds a NUL."""
        if b"\0" in self.data:
            line = self._line_at(self.data.index(b"\0"))
            raise DataError(f"{self.path}:{line}: the line {HOLDS_NUL}.")
        try:
            return self.data.decode()
        except UnicodeDecodeError as error:
            raise DataError(f"{self.path}:{self._line_at(error.start)}: {NOT_UTF8}.") from None

    def _line_at(self, offset: int) -> int:
        return self.first_line + self.data.count(b"\n", 0, offset)


def count_lines(data: bytes) -> int:
    """Count line feeds, several times faster than `bytes.count`, and free of the GIL."""
    step = 1 << 20  # so that the comparison's result needs no fresh pages
    octets = np.frombuffer(data, np.uint8)
    return sum(int(np.count_nonzero(octets[at : at + step] == ord("\n"))) for at in range(0, len(data), step))


def compression(path: str) -> str | None:
    """Return "gzip", "zstd", "bz2" or "xz", going by a file's first bytes, or None for a plain file."""
    start = storage.read(path, 0, 8)
    return next((name for magic, name in _COMPRESSIONS.items() if start.startswith(magic)), None)


def read_bytes(path: str, size: int | None = None) -> Iterator[bytes]:
    """Yield a file's bytes, decompressed, `size` at a time."""
    codec = compression(path)
    with storage.open_file(path) as file:
        stream = file
        if codec:
            stream = lzma.LZMAFile(file) if codec == "xz" else pa.CompressedInputStream(file, codec)  # noqa: SIM115
        try:
            while data := stream.read(size or BLOCK_BYTES):
                yield data
        except (OSError, EOFError, lzma.LZMAError) as error:
            if not codec or getattr(error, "errno", None):
                raise
            raise DataError(
                f"{path}: the {codec} file is cut short or damaged ({error}). Copy or download it again."
            ) from None


def _encoding(start: bytes, given: str | None) -> str:
    """Return the encoding of a text that starts like this. A byte-order mark outranks the given one."""
    detected = json.detect_encoding(start)
    if not given or detected in _MARKED_ENCODINGS:
        return detected
    try:
        "".encode(given)
    except LookupError:
        raise UsageError(f"Unknown encoding {given!r}. Try cp1252, cp1251, gbk or shift_jis.") from None
    return codecs.lookup(given).name


def warning_for_several_files(encoding: str | None) -> str | None:
    """Return what to tell a user whose --encoding holds for more than one file, or None if it is UTF-8."""
    if not encoding or _encoding(b"", encoding).startswith("utf-8"):
        return None
    return (
        f"--encoding {encoding} holds for every text file without a byte-order mark. If some are UTF-8, "
        "their letters outside ASCII come out garbled, as cp1252 makes Ã© of é. For such a mix, "
        "save the others as UTF-8 too, and leave out --encoding."
    )


def read_utf8(path: str, encoding: str | None = None, size: int | None = None) -> Iterator[bytes]:
    """Yield a text file as UTF-8, in pieces that take `size` bytes of the file.

    A piece may end inside a character.
    Invalid bytes in a UTF-8 file pass through, so that the parser can reject their line and no other.
    """
    pieces = read_bytes(path, size)
    first = next(pieces, b"")
    encoding = _encoding(first, encoding)
    if encoding == "utf-8":
        yield first
        yield from pieces
        return
    errors = "surrogateescape" if encoding.startswith("utf-8") else "strict"
    try:
        for piece in codecs.iterdecode(chain([first], pieces), encoding, errors):
            yield piece.encode(errors=errors)
    except UnicodeError as error:
        raise DataError(
            f"{path}: the text is not {encoding}, or is cut short ({error}). "
            "Pass the right --encoding, or copy it again."
        ) from None


def preview(path: str, encoding: str | None = None, size: int = HEAD_BYTES) -> str:
    """Return the start of any file as text, for telling formats apart. What is no file gives nothing."""
    if storage.stat(path) is None:
        return ""
    start = next(read_bytes(path, size), b"")
    return start.decode(_encoding(start, encoding), errors="replace")


def head(path: str, encoding: str | None = None) -> bytes:
    """Return `preview` as UTF-8."""
    return preview(path, encoding).encode(errors="replace")


def decode(data: bytes, encoding: str | None) -> str:
    """Decode a whole small text. ValueError gives the cause and the remedy."""
    try:
        decoded = data.decode(_encoding(data, encoding))
    except UnicodeError:
        raise ValueError(NOT_UTF8) from None
    if "\0" in decoded:
        raise ValueError(f"the file {HOLDS_NUL}")
    return decoded.replace("\r\n", "\n")


def read_text(path: str, encoding: str | None = None) -> str:
    """Return a small text file with line feeds for line ends."""
    data = bytearray()
    for piece in read_utf8(path, encoding, HEAD_BYTES):
        data += piece
        if len(data) > MAX_LINE_BYTES:
            raise _line_too_long(path, 1)
    return Block(path, bytes(data), 1).decode().replace("\r\n", "\n").replace("\r", "\n")


def blocks(path: str, encoding: str | None = None, size: int | None = None) -> Iterator[Block]:
    """Yield a file in blocks of whole lines, each ended by a line feed.

    Args:
        encoding: The user's --encoding.
        size: About how many bytes make a block. The default is BLOCK_BYTES.
    """
    line = 1
    unfinished = b""
    for piece in _with_line_feeds(read_utf8(path, encoding, size)):
        end = piece.rfind(b"\n") + 1
        first_line_bytes = len(unfinished) + (piece.find(b"\n") if end else len(piece))
        if first_line_bytes > MAX_LINE_BYTES:
            raise _line_too_long(path, line)
        if end:
            data = unfinished + memoryview(piece)[:end]  # the only copy
            unfinished = b""
            yield Block(path, data, line)
            line += count_lines(data)
        unfinished += piece[end:]
    if unfinished:
        yield Block(path, unfinished + b"\n", line)


def _with_line_feeds(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Convert a file whose lines end in a bare carriage return. In any other file, one may be text."""
    is_old_mac = None
    for piece in pieces:
        if is_old_mac is None and (b"\n" in piece or b"\r" in piece[:-1]):
            is_old_mac = b"\n" not in piece
        yield piece.replace(b"\r", b"\n") if is_old_mac else piece


def _line_too_long(path: str, line: int) -> DataError:
    return DataError(
        f"{path}:{line}: the line is over the limit of {MAX_LINE_BYTES >> 20} MiB. Give each row a line."
    )
