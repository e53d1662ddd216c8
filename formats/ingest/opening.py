"""Before the first step: mount the sources' archives, and hold the stores among them against `vacuum`."""

import errno
import logging
import os
import posixpath
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from audiolake.base.files import mounts
from audiolake.base.progress import Progress
from audiolake.base.tasks.pool import Pool, Result, Task
from audiolake.formats import detect
from audiolake.formats.archives.mount import mount_sources
from audiolake.formats.archives.unpack import Unpacker
from audiolake.formats.ingest.account import Accountant
from audiolake.formats.ingest.state import IngestState
from audiolake.formats.reader import Chunk, ReadOptions, Reject
from audiolake.formats.readers import stores
from audiolake.sql.selection import Selection
from audiolake.store import leases, shards

logger = logging.getLogger("audiolake")


class Given(NamedTuple):
    """What the user asked to read."""

    sources: Sequence[Any]  # absolute paths, selections of stores, or rows that Python holds
    format: str | None
    reading: ReadOptions

    @property
    def selections(self) -> list[Selection]:
        return [source for source in self.sources if isinstance(source, Selection)]

    @property
    def names(self) -> list[str]:
        """The sources' paths, or for rows from Python the name of their type."""
        paths = [source.snapshot.root if isinstance(source, Selection) else source for source in self.sources]
        return [path if isinstance(path, str) else type(path).__name__ for path in paths]

    @property
    def has_paths(self) -> bool:
        return all(isinstance(source, str | Selection) for source in self.sources)


class Opened(NamedTuple):
    reader: detect.Reader
    pool: Pool  # whose tasks see the archives' members


class _Reader(detect.Reader):
    """Reads the stores among the sources first, and then the rest."""

    def __init__(self, given: Given, archives: list[str]) -> None:
        self._archives = archives
        self._selections = given.selections
        self._renames_ids = (
            "id",
            "",
        ) in given.reading.map  # `--map id=` puts each store's name before its ids
        for selection in self._selections:
            stores.check(selection)
        others = [source for source in given.sources if not isinstance(source, Selection)]
        super().__init__(others, given.format, given.reading)

    def files_read(self) -> dict[str, list[str]]:
        roots = [selection.snapshot.root for selection in self._selections]
        own = {"store": roots, "archive": self._archives}
        return {kind: paths for kind, paths in own.items() if paths} | super().files_read()

    def chunks(self, as_text: frozenset[str]) -> Iterator[Chunk]:
        parents = [posixpath.dirname(selection.snapshot.root) + "/" for selection in self._selections]
        top = posixpath.commonprefix(parents).rpartition("/")[0]
        for selection in self._selections:
            place = selection.snapshot.root[len(top) :].strip("/")
            yield from stores.chunks(selection, id_prefix=f"{place}/" if self._renames_ids else "")
        yield from super().chunks(as_text)


@contextmanager
def for_ingest(given: Given, state: IngestState) -> Iterator[None]:
    """Give `state` its sources' chunks, which can be parsed and packed until the block ends."""
    writers: list[shards.ShardWriter] = []

    def new_writer() -> shards.ShardWriter:
        writers.append(state.options.shard_writer())
        return writers[-1]

    try:
        with _opened(given, state.pool, new_writer, state.skipped.add, state.progress) as (reader, pool):
            if state.options.link and any(writer.shards for writer in writers):
                logger.warning(
                    "An archive's compressed audio cannot be linked, so it was copied into the store."
                )
            state.sources = state.sources._replace(chunks=reader.chunks, accountant=Accountant(reader))
            state.pool = pool
            yield
    except BaseException:
        if not state.may_have_committed:  # a rerun reads the archives again
            for shard in (shard for writer in writers for shard in writer.shards):
                shards.remove(state.options.root, shard)
        raise


@contextmanager
def for_dry_run(given: Given, pool: Pool) -> Iterator[Opened]:
    """Open the sources without keeping their archives' compressed audio."""

    def warn(reject: Reject) -> None:
        logger.warning("%s: %s.", reject.where, reject.reason)

    with _opened(given, pool, None, warn, Progress()) as opened:
        yield opened


@contextmanager
def _opened(
    given: Given,
    pool: Pool,
    new_writer: Callable[[], shards.ShardWriter] | None,
    reject: Callable[[Reject], None],
    progress: Progress,
) -> Iterator[Opened]:
    paths = [path for source in given.sources if isinstance(source, str) for path in detect.expand(source)]
    others = [source for source in given.sources if not isinstance(source, str)]
    with _scratch_errors(), ExitStack() as stack:
        for selection in given.selections:
            stack.enter_context(leases.Lease(selection.snapshot))
        scratch_folder = tempfile.TemporaryDirectory(prefix="audiolake-")
        scratch = stack.enter_context(scratch_folder)
        index_path = os.path.join(scratch, "index")
        with mounts.using(index_path) as index:
            unpacker = Unpacker(index, scratch, new_writer, reject, progress)
            paths, root = mount_sources(unpacker, paths, given.reading.root, given.format)
            index.save()
            has_mounts = not index.is_empty()
        if has_mounts:
            stack.enter_context(mounts.using(index_path))
            pool = _MountingPool(pool, index_path)
        else:
            scratch_folder.cleanup()  # now, since an ingest that is killed cannot
        mounted = Given([*paths, *others], given.format, replace(given.reading, root=root))
        yield Opened(_Reader(mounted, unpacker.archives), pool)


@contextmanager
def _scratch_errors() -> Iterator[None]:
    """Report a full or failing disk under the temporary SQLite indexes as any other write would."""
    try:
        yield
    except sqlite3.OperationalError as error:
        name = getattr(error, "sqlite_errorname", "")
        if not name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            raise
        number = errno.ENOSPC if name == "SQLITE_FULL" else errno.EIO
        raise OSError(number, str(error), tempfile.gettempdir()) from None


class _MountingPool(Pool):
    """Runs another pool's tasks with the mounts in use. Ray is not used, since it cannot see them."""

    def __init__(self, pool: Pool, index_path: str) -> None:
        if pool.jobs > 1 and not pool.shares_a_disk:
            logger.warning("--engine ray has no effect on archives, which one process reads.")
        self._pool = pool if pool.shares_a_disk else Pool(1)
        self._index_path = index_path
        super().__init__(self._pool.jobs)

    def map(
        self, function: Callable[[Task], Result], tasks: Iterable[Task], **options: bool
    ) -> Iterator[Result]:
        return self._pool.map(partial(_run_with_mounts, self._index_path, function), tasks, **options)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._pool.__exit__(error_type)


def _run_with_mounts(index_path: str, function: Callable[[Any], Result], task: Any) -> Result:
    with mounts.using(index_path):
        return function(task)
