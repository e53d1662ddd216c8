"""Removing the files that no kept version, loader or writer needs."""

import posixpath
import re
import time
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow.compute as pc

from audiolake.sql import derived
from audiolake.store import cache, leases, log, parquet, rows, shards, storage, tags
from audiolake.store.schema import audio_columns
from audiolake.store.snapshot import TABLE_FOLDER, Part, Snapshot

# Only names that audiolake gives are ever removed, with the drafts of them that a crash leaves.
_DRAFT = r"(.*/)?\.[0-9a-f]{32}\.partial"
_OURS = {
    TABLE_FOLDER: r"(.*/)?[0-9.-]+-[0-9a-f]{32}\.parquet",
    "shards": r"[0-9a-f]{32}\.tar",
    "checksums": r"[0-9a-f]{32}\.xxh",
    "skipped": r"[0-9a-f]{32}\.jsonl",
    "staging": r"(map-)?[0-9a-f]{32}/.*",
}


class Vacuumed(NamedTuple):
    files: list[str]  # relative to the store: removed, or for a dry run, due for removal
    bytes: int
    kept: dict[int, str]  # each version that stays whole, and why


def vacuum(root: str, keep: float, *, dry_run: bool) -> Vacuumed:
    """`keep` is for how many seconds a replaced version, or an interrupted writer's file, stays."""
    log.load(root)
    with leases.vacuuming(root) as (holders, ended):
        history, cutoff = log.history(root), time.time() - keep
        kept = _kept(root, history, holders, cutoff if keep else float("inf"))
        needed = _files(root, kept, strict=history[-1]["version"])
        needed |= {commit.get("skipped_file") or "" for commit in history if commit["version"] in kept}
        found = {
            f"{folder}/{name}": stat
            for folder, pattern in _OURS.items()
            for name, stat in storage.files_under(storage.join(root, folder))
            if re.fullmatch(f"{pattern}|{_DRAFT}", name) and f"{folder}/{name}" not in needed
        }
        if any(holder.kind == "writer" for holder in holders):  # a file that no version names may be theirs
            named = _files(root, {commit["version"] for commit in history} - set(kept))
            found = {name: stat for name, stat in found.items() if name in named}
        # Parquet goes first, so that a version whose table is whole always has its audio.
        doomed = [name for name, stat in found.items() if not keep or stat.mtime < cutoff * 1e9]
        if not dry_run:
            _remove(root, {name: found[name].size for name in doomed}, kept)
            for path in ended:
                storage.remove(path)
    return Vacuumed(doomed, sum(found[name].size for name in doomed), dict(sorted(kept.items())))


def _kept(root: str, history: list[dict], holders: list[leases.Holder], cutoff: float) -> dict[int, str]:
    versions = [commit["version"] for commit in history]
    kept = {commit["version"] - 1: "recent" for commit in history[1:] if commit["time"] / 1000 > cutoff}
    for holder in holders:
        is_reader = holder.kind == "reader" and holder.version is not None
        for version in versions:
            if version == holder.version or (not is_reader and version >= (holder.version or 0)):
                kept[version] = f"in use by a {holder.kind} (process {holder.pid} on {holder.host})"
    kept |= {version: f"tagged {name}" for name, version in tags.read(root).items()}
    return kept | {versions[-1]: "latest"}


def _files(root: str, versions: Iterable[int], strict: int | None = None) -> set[str]:
    """Return what versions use. An earlier vacuum may have taken files of any but the version `strict`."""
    found: set[str] = set()
    inside = {f"{root}/", f"{storage.real(root)}/"}
    for version in sorted(versions, reverse=True):
        snapshot = log.load(root, version)
        for part in snapshot.parts:
            if (name := f"{TABLE_FOLDER}/{part.path}") not in found and (
                version == strict or storage.stat(snapshot.locate(part))
            ):
                found.add(name)
                for path in _audio_paths(snapshot, part, inside):
                    found |= {path, shards.block_sums_path(path)}
    return found


def _audio_paths(snapshot: Snapshot, part: Part, inside: set[str]) -> set[str]:
    """Return the audio files in the store's folder that a part uses, packed or linked."""
    found = set()
    for table in parquet.read(snapshot, part, audio_columns(snapshot.schema)):
        for column in table.columns:
            paths = pc.unique(pc.struct_field(column, "path"))
            for path in paths.filter(pc.match_substring_regex(paths, r"(^|/)(shards|staging)/")).to_pylist():
                spellings = [] if shards.is_packed(path) else [path, storage.real(path)]
                found |= {s.removeprefix(top) for s in spellings for top in inside} or {path}
    return found


def _remove(root: str, sizes: dict[str, int], kept: dict[int, str]) -> None:
    """Remove files, their emptied folders, and this machine's cached copies."""
    row_cache, audio_cache = cache.Cache(), cache.audio_cache()
    for part in derived.forget(root, kept):
        row_cache.forget(rows.cache_prefix(part))
    for name, size in sizes.items():
        path = storage.join(root, name)
        if name.endswith(".parquet"):
            row_cache.forget(rows.cache_prefix(Part(name, 0, size)))
        elif name.endswith(".tar"):
            audio_cache.forget(cache.audio_prefix(path))
        storage.remove(path)
        while "/" in (name := posixpath.dirname(name)):
            storage.remove_if_empty(storage.join(root, name))
