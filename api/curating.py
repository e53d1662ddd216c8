"""The Dataset methods that change rows and columns."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from audiolake.changing import Changing
from audiolake.sql import sampling
from audiolake.sql.changes import compute, cut, merge, rows, split
from audiolake.sql.changes.draft import latest, transact
from audiolake.sql.selection import Predicate, Selection
from audiolake.store.audio import levels
from audiolake.store.clips import Channels, check_channels
from audiolake.store.errors import UsageError, check_choice, check_positive
from audiolake.store.pool import Pool
from audiolake.view import selections, table_for_sql

if TYPE_CHECKING:
    import polars as pl


class Curating(Changing):
    def _where(self, where: Predicate | None) -> Selection:
        return self.selection if where is None else latest(self.selection).filter(where)

    def update(
        self,
        values: Mapping[str, Any] | None = None,
        /,
        *,
        where: Predicate | None = None,
        tables: Mapping[str, Any] | None = None,
        **columns: Any,
    ) -> Self:
        """Set or add columns by SQL expression. `tables` names datasets, dataframes or files for subqueries.

        >>> ds.update(text="lower(text)", license="'cc0'", where="language = 'en'")
        """
        change = partial(rows.update, {**(values or {}), **columns}, selections(tables or {}))
        return self._change("update", change, self._where(where))

    def delete(self, where: Predicate | None = None) -> Self:
        """Remove the rows that meet a condition, or all of a filtered dataset. Their audio stays on disk."""
        if where is None and not self.selection.filters:
            raise UsageError('Say which rows to delete, as in delete("wer > 0.5"); "true" means all.')
        return self._change("delete", rows.delete, self._where(where))

    def rename(self, names: Mapping[str, str] | None = None, /, **more: str) -> Self:
        """Rename columns, as old="new"."""
        return self._change("rename", partial(rows.rename, {**(names or {}), **more}), self._whole("rename"))

    def drop(self, *columns: str) -> Self:
        """Remove columns."""
        return self._change("drop", partial(rows.drop, columns), self._whole("drop"))

    def merge(
        self, table: Any, *, on: str = "id", on_duplicate: str = "fail", encoding: str | None = None
    ) -> Self:
        """Set or add columns from a dataframe, or a CSV, JSONL or Parquet file, whose column `on` holds ids.

        Ids that match no row are counted in a warning. An id repeated with different values is refused,
        unless `on_duplicate` is "first" or "last".
        """
        given = table_for_sql(table, on, encoding)
        snapshot, facts = transact(
            self.selection, "merge", partial(merge.merge, lambda: given, on, on_duplicate)
        )
        merge.warn(facts)
        return self._arrive(snapshot, facts)

    def map(
        self,
        function: Callable[[Any], Any],
        *,
        batch_size: int | None = None,
        sample_rate: int | None = None,
        channels: Channels | None = None,
        columns: Sequence[str] | None = None,
        on_error: str = "fail",
        restart: bool = False,
        jobs: int | None = None,
        engine: str = "local",
    ) -> Self:
        """Add the columns that a function returns for each decoded example.

        >>> ds.map(lambda example: {"energy": float((example["audio"] ** 2).mean())})

        Args:
            function: Takes what `ds[i]` returns and gives a dict. With `batch_size` it takes a list of
                examples, and gives a list of dicts or a dict of lists.
            sample_rate, channels: As for a Loader; by default the audio is as it was stored.
            columns: What an example holds; by default everything.
            on_error: "skip" passes over audio that cannot be read.
            restart: Ignore what an interrupted run of this function has finished.
            jobs: How many processes; 1 runs the function in this one.
        """
        if not callable(function):
            raise UsageError("map takes a function. The built-in measures are computed by measure().")
        check_positive("batch_size", batch_size, whole=True)
        check_positive("sample_rate", sample_rate, whole=True)
        check_channels("all" if channels is None else channels)
        check_choice("on_error", on_error, ("fail", "skip"))
        work = compute.Work(function, batch_size, sample_rate, channels, columns, on_error == "skip")
        return self._arrive(*compute.compute(self.selection, work, Pool(jobs, engine), "map", restart))

    def measure(
        self, *measures: str, on_error: str = "fail", jobs: int | None = None, engine: str = "local"
    ) -> Self:
        """Add any of the columns loudness, peak, clipping, silence and audio_hash; by default all."""
        for name in measures:
            check_choice("measure", name, levels.MEASURES)
        check_choice("--on-error", on_error, ("fail", "skip"))
        function = partial(levels.measure, measures or tuple(levels.MEASURES))
        work = compute.Work(function, columns=["audio"], skips=on_error == "skip")
        return self._arrive(*compute.compute(self.selection, work, Pool(jobs, engine), "measure", False))

    def dedupe(self, by: str = "audio_hash", *, jobs: int | None = None) -> Self:
        """Keep the first of the rows that share a value. Missing audio hashes are computed first."""
        current = latest(self.selection)
        if by == "audio_hash":
            unhashed = (
                current.filter("audio_hash IS NULL") if by in current.snapshot.schema.names else current
            )
            if len(unhashed):
                current = current.on(type(self)(unhashed).measure(by, jobs=jobs).selection.snapshot)
        return self._change("dedupe", partial(rows.dedupe, by), current)

    def cut(self, window: float | None = None, *, hop: float | None = None, min_duration: float = 0) -> Self:
        """Replace each row by one row per supervision, or by windows of `window` seconds every `hop`.

        No audio is copied. A last window shorter than `min_duration` is left out.
        """
        check_positive("window", window)
        check_positive("hop", hop)
        if (window is None and (hop or min_duration)) or min(window or 1, hop or 1) < cut.SHORTEST:
            raise UsageError("hop and min_duration go with a window, and each is at least 0.001 seconds.")
        return self._change("cut", partial(cut.cut, window, hop, min_duration))

    def split(
        self,
        sizes: Mapping[str, float | str] | None = None,
        /,
        *,
        by: str | None = None,
        stratify: str | None = None,
        seed: int = 0,
        column: str = "split",
        keep: bool = False,
        **more: float | str,
    ) -> Self:
        """Label each row with a split. `changed["splits"]` says what each one got.

        >>> ds.split(train="rest", dev="10h", test="10h", by="speaker", stratify="language")

        Sizes are fractions of the duration, times, or "rest". Called again with the same settings, or
        with `keep`, it labels only the rows that have no split yet, and a known group's rows follow it.
        """
        asked = {name: str(size).strip() for name, size in {**(sizes or {}), **more}.items()}
        return self._change(
            "split", partial(split.split, split.Request(asked, by, stratify, seed, column), keep)
        )

    def leakage(self, by: str | Sequence[str] | None = None, *, column: str = "split") -> "pl.DataFrame":
        """List the speakers, texts and audio that splits share; or the columns `by`, or "recording"."""
        return sampling.leakage(self.selection, column, [by] if isinstance(by, str) else by)
