"""The native core: a C extension that reads, checks and decodes audio and arrays without the GIL.

`core` is that extension, or None where it could not be built. `_core.pyi` describes its functions. Its files,
from the top down:

    module.c, arguments.c    take Python's arguments. No other file knows of Python.
    batch.c                  fills the padded rows of a batch, whose pointers `field.h` reads from Arrow.
    files.c, checksum.c      read one encoded file, and check it.
    wav.c                    decodes plain PCM. `target.h` says where both decoders write.
    flac.c, flac_frame.c     decode FLAC, with `flac_crc.c` and `bits.h`. `flac_frame.h` explains the format.
    mp3.c, opus.c, ogg.c     check a short lossy file, for the system's decoders that `libraries.h` finds.
    portable.c, avx2.c       are the inner loops of the two paths, as `kernels.h` lists them.
"""

__all__ = ["core"]

try:
    import audiolake.audio.native._core as core
except ImportError:
    core = None  # type: ignore[assignment]
