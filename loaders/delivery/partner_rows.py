"""Decodes partners: into the example for a loader's own, and on demand for those of a transform."""

from collections.abc import Callable
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from audiolake.base.errors import AudioError, DataError, check_choice
from audiolake.loaders.delivery import crops
from audiolake.loaders.delivery.batch_spec import BatchSpec
from audiolake.loaders.delivery.gather import RawBatch
from audiolake.loaders.examples import Example
from audiolake.store import clips
from audiolake.store.clips import Channels, Clip, rate_key

if TYPE_CHECKING:
    from audiolake.loaders.delivery.decode import BatchDecoder


class UnreadablePartner(DataError):
    """With on_error="skip", this leaves the partner's example out."""


class Excerpt(NamedTuple):
    samples: np.ndarray  # (frames,) or (channels, frames)
    start: float  # seconds from the start of its row


class PartnerRow:
    """One example's partner, as a transform gets it. Nothing is decoded until it is asked for."""

    def __init__(self, decoder: "BatchDecoder", raw: RawBatch, example_root: str, example_id: str) -> None:
        self._decoder = decoder
        self._raw = raw  # of this one row
        self._root = decoder.spec.roots[int(raw.sources[0])]
        self._example_root = example_root
        self._example_id = example_id

    @cached_property
    def values(self) -> dict[str, Any]:
        """Its columns as the table has them, so audio and arrays are pointers."""
        return dict(self._raw.rows.to_pylist()[0])

    @property
    def is_itself(self) -> bool:
        """Whether the example had no other row to choose from."""
        return (self._root, self.values["id"]) == (self._example_root, self._example_id)

    def example(self) -> Example:
        """Return it decoded like an example: at the loader's rate and channels, and with its own `crop`."""
        decoded = self._decoder(self._raw)
        if decoded.skipped:
            raise self._unreadable(decoded.skipped[0])
        return dict(decoded.batch[0])

    def read(
        self,
        rate: int,
        frames: int | None = None,
        *,
        chance: float = 0.0,
        channels: Channels = "mono",
        column: str = "audio",
    ) -> Excerpt:
        """Decode only a part of its audio, whatever its `crop`. Audio that is null has no frames.

        Args:
            rate: Resample to this.
            frames: The most frames to return. By default, all.
            chance: A number in [0, 1), which chooses the part: 0 is the first.
            channels: As for a loader.
            column: An audio column among the partner's `columns`.
        """
        check_choice("audio column", column, list(self._decoder.spec.rates))
        audio = self.values[column]
        if audio is None:
            return Excerpt(crops.no_samples(channels), 0.0)
        blob = self._raw.fetched(self._root, audio["path"], audio["offset"])
        try:
            clip = Clip(self._root, audio, cropped=frames is not None, blob=blob)
            start = Fraction(0)
            if frames is not None:
                latest = Fraction(clip.frames, clip.rate) - Fraction(frames, rate)
                start = crops.choose_start(chance, latest, (clip.rate, rate))
            samples = crops.read(clip, rate, channels, start, frames)
        except AudioError as error:
            raise self._unreadable(
                str(clips.row_error(self._root, self.values["id"], audio, error))
            ) from None
        return Excerpt(np.ascontiguousarray(samples.T), float(start))

    def _unreadable(self, cause: str) -> UnreadablePartner:
        return UnreadablePartner(f"The partner of the row {self._example_id!r} cannot be read. {cause}")


class PartnerDecoder:
    """Gives the examples of a loader their partners.

    Args:
        spec: The loader's.
        make_decoder: `BatchDecoder`, which decodes a partner as it does an example.
    """

    def __init__(
        self, spec: BatchSpec, make_decoder: Callable[[BatchSpec, pa.Schema], "BatchDecoder"]
    ) -> None:
        self._spec = spec
        self.decoders = {
            label: make_decoder(partner.spec, partner.schema) for label, partner in spec.partners.items()
        }

    def rows_for(self, transform: int | None, raw: RawBatch, index: int) -> dict[str, PartnerRow]:
        """Return, by name, one example's partners: those of the nth transform, or with None the loader's."""
        rows = {}
        for label, partner in self._spec.partners.items():
            if partner.name and partner.transform == transform:
                fetched = raw.partners[label]
                one = slice(index, index + 1)
                own = RawBatch(
                    fetched.rows[one],
                    fetched.sources[one],
                    fetched.random_keys[one],
                    raw.place_after,
                    raw.blobs,
                )
                root = self._spec.roots[int(raw.sources[index])]
                rows[partner.name] = PartnerRow(
                    self.decoders[label], own, root, raw.rows["id"][index].as_py()
                )
        return rows

    def add_to(self, example: Example, raw: RawBatch, index: int) -> None:
        """Put the columns of the loader's own partners into an example."""
        for name, row in self.rows_for(None, raw, index).items():
            example.update(prefixed(name, row.example()))


def prefixed(name: str, values: dict[str, Any]) -> dict[str, Any]:
    """Return a partner's values under the keys that they have in an example or a batch.

    >>> list(prefixed("prompt", {"id": "a", "audio": [], "sample_rate": 8000}))
    ['prompt_id', 'prompt_audio', 'prompt_audio_sample_rate']
    """
    audio_rate = rate_key("audio") if "audio" in values else None
    return {
        rate_key(f"{name}_audio") if key == audio_rate else f"{name}_{key}": value
        for key, value in values.items()
    }
