"""Turns a raw batch into a finished one: reads audio and arrays, crops them, calls the hooks, and pads."""

import inspect
import math
from collections.abc import Callable
from contextvars import ContextVar
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from audiolake.base.arrow import is_list
from audiolake.base.errors import AudioError, UsageError, WorkerError
from audiolake.base.files.blob import Blob
from audiolake.base.units import to_frames
from audiolake.loaders.delivery import (
    array_batches,
    audio_batches,
    clip_batches,
    crops,
    extras,
    native_batches,
    padding,
)
from audiolake.loaders.delivery.batch_spec import BatchSpec, Hook
from audiolake.loaders.delivery.gather import RawBatch
from audiolake.loaders.delivery.native_batches import AudioLayout, PaddedColumn
from audiolake.loaders.delivery.partner_rows import PartnerDecoder, UnreadablePartner, prefixed
from audiolake.loaders.examples import Example, mixed_rates
from audiolake.loaders.planner import hashing
from audiolake.loaders.planner.budget import FRAME_TOLERANCE
from audiolake.store import arrays, clips, timeline
from audiolake.store.arrays import Layout, Pointer
from audiolake.store.clips import Audio, Clip, rate_key

Columns = dict[str, list[Any]]  # a batch's values as Python objects, by column
Seeder = Callable[[int], None]
_CROP_KEY = hashing.key_of("crop")
_COLLATE_KEY = hashing.key_of("collate")
_running_spec: ContextVar[BatchSpec | None] = ContextVar("running_spec", default=None)
_running_batch: ContextVar[RawBatch | None] = ContextVar("running_batch", default=None)


class Decoded(NamedTuple):
    batch: Any
    skipped: list[str]  # a message for each row that could not be read and was left out
    skipped_rows: tuple[int, ...] = ()  # the index of each in the raw batch


class BatchDecoder:
    """A function from a RawBatch to a batch. Threads may share one, and it pickles if the hooks do.

    Args:
        spec: What a batch holds.
        schema: The columns of the raw batches.
    """

    def __init__(self, spec: BatchSpec, schema: pa.Schema) -> None:
        self.spec = spec
        self._names = schema.names
        self._number_lists = {field.name for field in schema if padding.number_type(field.type)}
        self._has_supervisions = _has_supervisions(schema)
        self._transforms = [(transform, _takes_generator(transform)) for transform in spec.transforms]
        self._collate_takes_generator = spec.collate is not None and _takes_generator(spec.collate)
        is_cropping = spec.is_cropping and (spec.rates or spec.cropped_arrays)
        self._needs_examples = bool(
            spec.transforms or spec.collate or spec.partners or spec.clip_rates or is_cropping
        )
        self._partners = PartnerDecoder(spec, BatchDecoder)
        self._extras = extras.Extras(spec)
        self._crop_frames: dict[str, int] = {}
        if spec.crop:
            self._crop_frames = {name: to_frames(spec.crop, spec.rates[name]) for name in spec.cropped}
            self._crop_frames |= {name: self._array_frames(name, spec.crop) for name in spec.cropped_arrays}
        self._speedup = math.prod(getattr(transform, "squeeze", 1) for transform in spec.transforms)

    def __call__(self, raw: RawBatch, seed: Seeder | None = None) -> Decoded:
        """Decode one batch.

        Args:
            raw: Its rows.
            seed: Is called with a random key before each example's transforms, and before `collate`.
        """
        token = _running_spec.set(self.spec)
        batch_token = _running_batch.set(raw)
        try:
            return self._decode(raw, seed)
        except StopIteration as error:  # any iterator on the way out would take it for the end of the epoch
            raise WorkerError(
                f"A hook raised StopIteration in the batch of {raw.rows['id'][0].as_py()!r}. "
                "It probably calls next() on an iterator that has run out. Make that iterator endless."
            ) from error
        finally:
            _running_batch.reset(batch_token)
            _running_spec.reset(token)

    def _decode(self, raw: RawBatch, seed: Seeder | None) -> Decoded:
        columns = {name: self._values(name, raw.rows.column(i)) for i, name in enumerate(self._names)}
        if not self._needs_examples:
            batch = self._decode_in_place(raw, columns)
            if batch is not None:
                return Decoded(padding.as_tensors(batch), skipped=[])
        columns |= {name: audio_batches.to_dicts(raw.rows[name]) for name in self.spec.rates}
        columns |= {name: arrays.to_pointers(raw.rows[name]) for name in self.spec.arrays}
        return self._decode_by_example(raw, columns, seed)

    def _values(self, name: str, column: pa.Array) -> list[Any]:
        if name in self.spec.rates or name in self.spec.arrays:
            return []  # the fast way needs no dict for each row
        if name in self._number_lists:
            return padding.arrays_of(column)
        return column.to_pylist()

    def _open_clip(self, raw: RawBatch, source: int, name: str, audio: Audio, *, cropped: bool) -> Clip:
        root = self.spec.roots[source]
        clip = Clip(root, audio, cropped=cropped, blob=_read_ahead(raw, root, audio))
        rate = self.spec.rates.get(name) or self.spec.clip_rates[name]
        if clip.rate != rate and name not in self.spec.resampled:
            raise mixed_rates(name, [clip.rate, rate])
        return clip

    # The fast way: the native core fills the padded rows that it takes, and the rest are filled here.

    def _decode_in_place(self, raw: RawBatch, columns: Columns) -> dict[str, Any] | None:
        """Return the batch, or None if a row's shape is not known beforehand or a row cannot be read."""
        padded = self._read_padded(raw)
        if padded is None:
            return None
        batch: dict[str, Any] = {}
        for name, values in columns.items():
            if name in padded:
                batch[name] = padded[name].values
                batch[f"{name}_lens"] = np.array(padded[name].lengths, np.int64)
                if name in self.spec.rates:
                    batch[rate_key(name)] = self.spec.rates[name]
            elif name in self._number_lists:
                padding.add_padded(batch, name, values)
            else:
                batch[name] = values
        return batch

    def _read_padded(self, raw: RawBatch) -> dict[str, PaddedColumn] | None:
        spec = self.spec
        padded = {
            name: array_batches.allocate(raw.rows[name], layout) for name, layout in spec.arrays.items()
        }
        for name, rate in spec.rates.items():
            layout = AudioLayout(rate, spec.channels, resamples=name in spec.resampled)
            column = audio_batches.allocate(raw.rows[name], layout)
            if column is None:
                return None
            padded[name] = column
        try:
            for name, rows in native_batches.fill(raw, spec.roots, padded).items():
                fill_rows = self._fill_clips if name in spec.rates else self._fill_arrays
                if rows and not fill_rows(raw, name, padded[name], rows):
                    return None
        except AudioError:  # the general way meets it again, and knows its row
            return None
        return padded

    def _fill_clips(self, raw: RawBatch, name: str, column: PaddedColumn, rows: list[int]) -> bool:
        """Fill some rows of an audio column. Return False if a clip does not fit its row."""
        layout = AudioLayout(self.spec.rates[name], self.spec.channels)
        audios, sources = audio_batches.to_dicts(column.pointers), raw.sources.tolist()
        for row in rows:
            audio = audios[row]
            if audio is None:
                column.values[row] = 0
                continue
            clip = self._open_clip(raw, sources[row], name, audio, cropped=False)
            if not audio_batches.put(column.values[row], column.lengths[row], clip, layout):
                return False
        return True

    def _fill_arrays(self, raw: RawBatch, name: str, column: PaddedColumn, rows: list[int]) -> bool:
        """Fill some rows of an array column. Return False if an array is unlike its column."""
        pointers, sources = arrays.to_pointers(column.pointers), raw.sources.tolist()
        for row in rows:
            pointer, root = pointers[row], self.spec.roots[sources[row]]
            if pointer is None:
                column.values[row] = 0
                continue
            if Layout.of(pointer) != column.layout:
                return False
            array_batches.put(column.values, row, arrays.read(root, pointer, _read_ahead(raw, root, pointer)))
        return True

    # The general way: one dict for each example, which hooks can change.

    def _decode_by_example(self, raw: RawBatch, columns: Columns, seed: Seeder | None) -> Decoded:
        examples = []
        skipped: dict[int, str] = {}
        for index in range(len(raw.rows)):
            example = {name: values[index] for name, values in columns.items()}
            try:
                start = self._load_audio(raw, index, example)
                self._load_arrays(raw, index, example, start)
                self._load_clips(raw, index, example)
            except _UnreadableClip as error:
                remedy = "" if self.spec.skips_errors else ', or pass on_error="skip"'
                failure = clips.row_error(error.root, example["id"], error.audio, error.cause, remedy)
                if not self.spec.skips_errors:
                    raise failure from None
                skipped[index] = str(failure)
            else:
                if self.spec.is_cropping and (self.spec.cropped or self.spec.cropped_arrays):
                    example["crop_start"] = start
                    self._retime_labels(example, start)
                try:
                    self._partners.add_to(example, raw, index)
                    examples.append(self._transform(example, raw, index, seed))
                except UnreadablePartner as error:
                    if not self.spec.skips_errors:
                        raise
                    skipped[index] = str(error)
        return Decoded(self._collate(raw, examples, seed), list(skipped.values()), tuple(skipped))

    def _load_audio(self, raw: RawBatch, index: int, example: Example) -> float:
        """Replace each audio pointer in an example with its samples. Return the crop's start."""
        spec = self.spec
        source = int(raw.sources[index])
        cropped = spec.cropped if spec.is_cropping else frozenset()
        pointers = {name: example[name] for name in spec.rates if example[name] is not None}
        opened = {}
        try:
            for name, audio in pointers.items():
                opened[name] = self._open_clip(raw, source, name, audio, cropped=name in cropped)
            start = Fraction(0)
            if spec.is_cropping:
                start = self._choose_start(opened, example, raw.random_keys[index : index + 1])
            for name, clip in opened.items():
                rate = spec.rates[name]
                if name in cropped:
                    samples = crops.read(clip, rate, spec.channels, start, self._frames_to_read(rate))
                else:
                    samples = crops.read(clip, rate, spec.channels)
                example[name] = np.ascontiguousarray(samples.T)
        except AudioError as error:  # `name` is the column that was being opened or read
            raise _UnreadableClip(spec.roots[source], pointers[name], error) from None

        for name, rate in spec.rates.items():
            example[rate_key(name)] = rate
            if name not in pointers:
                example[name] = crops.no_samples(spec.channels)
        return float(start)

    def _load_clips(self, raw: RawBatch, index: int, example: Example) -> None:
        """Replace each list of clips in an example with a list of their samples. They are never cropped."""
        spec = self.spec
        source = int(raw.sources[index])

        def read(name: str, audio: Audio | None) -> np.ndarray:
            if audio is None:
                return crops.no_samples(spec.channels)
            try:
                clip = self._open_clip(raw, source, name, audio, cropped=False)
                return np.ascontiguousarray(crops.read(clip, spec.clip_rates[name], spec.channels).T)
            except AudioError as error:
                raise _UnreadableClip(spec.roots[source], audio, error) from None

        for name, rate in spec.clip_rates.items():
            example[name] = [read(name, audio) for audio in example[name] or ()]
            example[rate_key(name)] = rate

    def _load_arrays(self, raw: RawBatch, index: int, example: Example, start: float) -> None:
        """Replace each array pointer in an example with its numbers, cropped from `start` seconds."""
        spec = self.spec
        root = spec.roots[int(raw.sources[index])]
        for name, layout in spec.arrays.items():
            pointer = example[name]
            if pointer is None:
                continue
            array_batches.check_layout(name, example["id"], pointer, layout)
            if spec.is_cropping and name in spec.cropped_arrays:
                pointer = arrays.part_of(pointer, start, self._seconds_to_read())
            try:
                example[name] = arrays.read(root, pointer, _read_ahead(raw, root, pointer)).copy()
            except AudioError as error:
                raise _UnreadableClip(root, pointer, error) from None

    def _array_frames(self, name: str, seconds: float) -> int:
        return to_frames(seconds, self.spec.arrays[name].rate or 0)

    def _seconds_to_read(self) -> float:
        """Like `_frames_to_read`, for arrays."""
        if self.spec.crop:
            return float(self.spec.crop * self._speedup)
        assert self.spec.longest is not None
        return self.spec.longest

    def _frames_to_read(self, rate: int) -> int:
        """Return the length of a crop. A transform that speeds a clip up needs more of it to fill one."""
        crop = self.spec.crop
        if crop:
            extra_seconds = crop * self._speedup - crop
            return to_frames(crop, rate) + math.ceil(extra_seconds * rate)
        assert self.spec.longest is not None
        return math.floor(self.spec.longest * rate + FRAME_TOLERANCE)

    def _choose_start(self, opened: dict[str, Clip], example: Example, random_key: np.ndarray) -> Fraction:
        """Choose where all the cropped columns start, judging by the first audio, or else the first array."""
        names = [name for name in opened if name in self.spec.cropped]
        timed: list[Pointer] = [example[name] for name in self._cropped_arrays_of(example)]
        if names:
            first = opened[names[0]]
            rate = self.spec.rates[names[0]]
            latest = Fraction(first.frames, first.rate) - Fraction(self._frames_to_read(rate), rate)
        elif timed:
            frames_to_read = to_frames(self._seconds_to_read(), timed[0]["rate"])
            latest = (timed[0]["frames"] - frames_to_read) / Fraction(timed[0]["rate"])
        else:
            return Fraction(0)
        rates = [opened[name].rate for name in names] + [self.spec.rates[name] for name in names]
        chance = float(hashing.uniform(hashing.hashed(_CROP_KEY, random_key))[0])
        return crops.choose_start(chance, latest, rates, [pointer["rate"] for pointer in timed])

    def _cropped_arrays_of(self, example: Example) -> list[str]:
        """Name, in the batch's order, the array columns that are cropped and that the example has."""
        cropped = self.spec.cropped_arrays
        return [name for name in self.spec.arrays if name in cropped and example.get(name) is not None]

    def _retime_labels(self, example: Example, start: float) -> None:
        """Make `duration` and `supervisions` those of the crop, unless `audio` itself is whole."""
        names = [name for name in self.spec.rates if name in self.spec.cropped and name in example]
        names = [name for name in names if example[name].shape[-1]]  # a row may have no audio
        timed = self._cropped_arrays_of(example)
        if not (names or timed) or self.spec.leaves_audio_whole:
            return
        if names:
            seconds = example[names[0]].shape[-1] / self.spec.rates[names[0]]
        else:
            layout = self.spec.arrays[timed[0]]
            seconds = example[timed[0]].shape[layout.time_axis] / layout.rate
        if "duration" in example:
            example["duration"] = seconds
        if self._has_supervisions and example.get("supervisions"):
            example["supervisions"] = timeline.retime(example["supervisions"], start, seconds)

    def _transform(self, example: Example, raw: RawBatch, index: int, seed: Seeder | None) -> Example:
        if not self._transforms:
            return example
        random_key = int(raw.random_keys[index])
        if seed:
            seed(random_key)
        generator = np.random.Generator(np.random.PCG64(random_key))
        for number, (transform, takes_generator) in enumerate(self._transforms):
            if extras.declared_names(transform):  # what it makes must be of the final length
                self._crop_again(example)
            partners = self._partners.rows_for(number, raw, index)
            if partners:
                example = transform(example, generator, partners)
            else:
                example = transform(example, generator) if takes_generator else transform(example)
            if not isinstance(example, dict):
                raise UsageError(
                    f"A transform must return the example, a dict, not {type(example).__name__}."
                )
        self._crop_again(example)
        return example

    def _crop_again(self, example: Example) -> None:
        """Cut what the transforms have made longer than a crop."""
        for name in self._extras.crop_frames.keys() & example.keys():
            example[name] = example[name][..., : self._extras.crop_frames[name]]
        if self._crop_frames:
            for name in self.spec.cropped & example.keys():
                example[name] = example[name][..., : self._crop_frames[name]]
            for name in self._cropped_arrays_of(example):
                example[name] = self._first_frames(name, example[name])
            self._retime_labels(example, start=0.0)

    def _first_frames(self, name: str, array: Any) -> Any:
        """Return as much of a transformed array as a crop holds."""
        layout = self.spec.arrays[name]
        if getattr(array, "ndim", None) != len(layout.shape):
            raise UsageError(
                f"A transform changed the axes of {name!r}, which is {layout}, so it cannot be cropped. "
                "Return the new array under another name."
            )
        return array[(slice(None),) * (layout.time_axis or 0) + (slice(self._crop_frames[name]),)]

    def _collate(self, raw: RawBatch, examples: list[Example], seed: Seeder | None) -> Any:
        collate = self.spec.collate
        if collate is None:
            if not examples:
                return self._finish(self._empty_batch())
            widths = self._crop_frames | self._extras.widths
            layouts = {**self.spec.arrays, **self._extras.layouts(examples)}
            return self._finish(padding.collate(examples, widths, layouts))
        random_key = int(hashing.hashed(_COLLATE_KEY, raw.random_keys[:1])[0])
        if seed:
            seed(random_key)
        if self._collate_takes_generator:
            return collate(examples, np.random.Generator(np.random.PCG64(random_key)))
        return collate(examples)

    def _finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        return padding.as_tensors(clip_batches.pad_columns(batch, self.spec.clip_rates, self.spec.channels))

    def _empty_batch(self) -> dict[str, Any]:
        """Return a batch of no rows. A rank whose rows were all skipped still has to take its step."""
        batch: dict[str, Any] = {name: [] for name in self._names}
        for name in (*self.spec.rates, *self._number_lists):
            padding.add_padded(batch, name, [], self._crop_frames.get(name, 0))
        for name, layout in self.spec.arrays.items():
            padding.add_array_column(batch, name, [], layout, self._crop_frames.get(name, 0))
        for name, rate in self.spec.rates.items():
            batch[rate_key(name)] = rate
            if clips.has_channel_axis(self.spec.channels):
                batch[name] = batch[name][:, None].repeat(len(crops.no_samples(self.spec.channels)), axis=1)
        for label, partner in self.spec.partners.items():
            if partner.transform is None:
                batch |= prefixed(partner.name, self._partners.decoders[label]._empty_batch())
        for name in self._extras.made:
            padding.add_padded(batch, name, [])
        return batch


def is_called_by_another_hook(transform: Hook) -> bool:
    """Tell whether this thread is decoding a batch for a loader that does not list `transform` itself."""
    spec = _running_spec.get()
    return spec is not None and not any(listed is transform for listed in spec.transforms)


def timed_arrays() -> dict[str, Layout]:
    """Return the array columns that have a rate, in the batch that this thread is decoding."""
    spec = _running_spec.get()
    return {name: layout for name, layout in spec.arrays.items() if layout.rate} if spec else {}


def stored_layout(name: str) -> Layout | None:
    """Return the layout of an array column, or of a partner's, in the batch that this thread is decoding."""
    spec = _running_spec.get()
    return None if spec is None else spec.arrays.get(name) or extras.Extras(spec).layouts([]).get(name)


def already_fetched(root: str, audio: Audio) -> Blob | None:
    """Return a file, if it was read ahead for the batch that this thread is decoding."""
    raw = _running_batch.get()
    return None if raw is None else _read_ahead(raw, root, audio)


def _read_ahead(raw: RawBatch, root: str, pointer: Audio | Pointer) -> Blob | None:
    """Return the file that a pointer names, if it has been fetched and checked already."""
    return raw.fetched(root, pointer["path"], pointer["offset"])


class _UnreadableClip(Exception):
    def __init__(self, root: str, audio: Audio, cause: AudioError) -> None:
        self.root = root
        self.audio = audio
        self.cause = cause


def _has_supervisions(schema: pa.Schema) -> bool:
    if "supervisions" not in schema.names:
        return False
    column_type = schema.field("supervisions").type
    return is_list(column_type) and bool(pa.types.is_struct(column_type.value_type))


def _takes_generator(hook: Hook) -> bool:
    """Tell whether a hook has a second parameter that is required, or is named `rng`."""
    try:
        function = getattr(hook, "forward", hook)  # a torch module's own signature is *args
        second = list(inspect.signature(function).parameters.values())[1]
    except (TypeError, ValueError, IndexError):
        return False
    is_positional = second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
    return is_positional and (second.default is second.empty or second.name == "rng")
