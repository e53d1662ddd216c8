"""Lhotse cuts, over files or as Shar."""

import posixpath
from typing import Any

from audiolake.formats.target import Fragments, Piece, Row, Writer, json_lines, safe_name, tar_member, to_json
from audiolake.formats.writers.audio import Placed, in_a_file, own_bytes
from audiolake.formats.writers.table import JSON_SUFFIXES
from audiolake.store.schema import TEXT_COLUMNS

_OWN = ("id", "start", "duration", "channel", "alignments", "gender", "custom", *TEXT_COLUMNS)


def _filled(values: Row) -> Row:
    return {name: value for name, value in values.items() if value is not None}


def _recording(id: str, place: Placed, kind: str = "file") -> Row:
    assert place.rate and place.channels and place.total_frames
    channels = list(range(place.channels))
    return {
        "id": id,
        "sources": [{"type": kind, "channels": channels, "source": place.path}],
        "sampling_rate": place.rate,
        "num_samples": place.total_frames,
        "duration": place.total_frames / place.rate,
        "channel_ids": channels,
    }


def _cut(piece: Piece, row: Row, place: Placed, recording: Row, custom: Row) -> Row:
    channels = place.channel or recording["channel_ids"]
    labels = {name: row[name] for name in TEXT_COLUMNS if name in row}
    turns = row.get("supervisions") or []
    if len(turns) == 1:  # the row's own columns are the ones that people correct
        turns = [turns[0] | labels]
    elif turns:
        custom = _filled(labels) | custom
    elif _filled(labels):
        turns = [{"id": row["id"], "start": 0.0, "duration": place.duration} | labels]
    custom = piece.labels(row, "id", "duration", "supervisions", "recording_id", *TEXT_COLUMNS) | custom
    cut = {
        "id": row["id"],
        "start": place.start,
        "duration": place.duration,
        "channel": channels if channels[1:] else channels[0],
        "supervisions": [
            _supervision(turn, f"{row['id']}-{index}", place.start, recording["id"], channels)
            for index, turn in enumerate(turns)
        ],
        "recording": recording,
        "custom": custom or None,
    }
    return _filled(cut) | {"type": "MultiCut" if channels[1:] else "MonoCut"}


def _supervision(turn: Row, id: str, origin: float, recording: str, channels: list[int]) -> Row:
    alignment: dict[str, list[Any]] = {}
    for item in turn.get("alignments") or ():  # Lhotse times these from the recording
        entry = [item["symbol"], round(item["start"] + origin, 9), item["duration"], item["score"]]
        alignment.setdefault(item["kind"], []).append(entry)
    custom = {name: value for name, value in turn.items() if name not in _OWN}
    custom |= turn["custom"] if isinstance(turn.get("custom"), dict) else {}
    own = [channel for channel in turn.get("channel") or () if channel in channels] or channels
    return _filled(
        {"id": turn["id"] or id, "recording_id": recording, "channel": own if own[1:] else own[0]}
        | {name: turn.get(name) for name in ("start", "duration", *TEXT_COLUMNS, "gender")}
        | {"custom": _filled(custom) or None, "alignment": alignment or None}
    )


def _cuts(piece: Piece) -> Fragments:
    cuts, others = [], piece.other_audio
    for row in piece.rows():
        place, custom = in_a_file(piece.job, row, picks=True, measured=True), Row()
        for name in filter(row.get, others):
            custom[name] = _recording(f"{row['id']}-{name}", in_a_file(piece.job, row, name, alone=True))
            custom[f"{name}_unaligned"] = True
        stem = row["id"] if place.is_whole else posixpath.splitext(posixpath.basename(place.path))[0]
        cuts.append(_cut(piece, row, place, _recording(row.get("recording_id") or stem, place), custom))
    return {piece.name("cuts", ".jsonl.gz"): json_lines(cuts)}


def _shar(piece: Piece) -> Fragments:
    fields = {"audio": "recording"} | {name: safe_name(name) for name in piece.other_audio}
    tars: dict[str, list[bytes]] = {field: [] for field in fields.values()}
    cuts = []
    for row in piece.rows():
        if {"", ".", ".."} & set(row["id"].split("/")) or "\0" in row["id"]:  # Shar's member name is the id
            piece.notes.add("Ids that are unsafe as names in a tar were respelled, and kept as `source_id`.")
            row |= {"id": safe_name(row["id"]), "source_id": row["id"]}
        id, found, custom = row["id"], {}, Row()
        for column, field in fields.items():
            if row[column] is None:
                tars[field] += [tar_member(f"{id}.nodata", b""), tar_member(f"{id}.nometa", b"")]
                continue
            audio = own_bytes(piece.job, row, column, for_soundfile=True)
            place = Placed(
                "", 0.0, audio.frames / audio.rate, True, audio.rate, audio.channels, audio.frames, None
            )
            found[column] = place, (recording := _recording(row.get("recording_id") or id, place, "shar"))
            tars[field] += [
                tar_member(f"{id}.{audio.format}", audio.data),
                tar_member(f"{id}.json", to_json(recording)),
            ]
            custom |= {} if column == "audio" else {field: recording, f"{field}_unaligned": True}
        cuts.append(_cut(piece, row, *found["audio"], custom))
    fragments: Fragments = {
        f"{field}.{piece.shard:06d}.tar": b"".join(parts) for field, parts in tars.items()
    }
    return fragments | {f"cuts.{piece.shard:06d}.jsonl.gz": json_lines(cuts)}


CUTS = Writer(_cuts, suffixes=JSON_SUFFIXES)
SHAR = Writer(_shar, holds_audio=True)
