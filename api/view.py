"""The reading half of a Dataset: filters, questions and rows."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

from audiolake.loaders.examples import Examples
from audiolake.sql import lookup
from audiolake.sql import query as questions
from audiolake.sql.selection import Predicate, Selection
from audiolake.store.clips import Channels

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

    from audiolake.loaders.torch_dataset import TorchDataset


class View:
    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self._examples: Examples | None = None

    @property
    def path(self) -> str:
        return self.selection.snapshot.root

    @property
    def version(self) -> int:
        return self.selection.snapshot.version

    @property
    def schema(self) -> "pa.Schema":
        return self.selection.snapshot.schema

    @property
    def columns(self) -> list[str]:
        return list(self.schema.names)

    def filter(self, predicate: Predicate) -> Self:
        """Return the rows that meet a condition, written as SQL or as a Polars expression.

        >>> ds.filter("duration between 1 and 20").filter(pl.col("language") == "en")
        """
        return type(self)(self.selection.filter(predicate))

    def sql(self, query: str, **tables: Any) -> "pl.DataFrame":
        """Run DuckDB SQL in which these rows are `manifest`. Keywords name other datasets or dataframes.

        >>> ds.sql("select speaker, sum(duration) from manifest group by 1")
        """
        with questions.relation(self.selection, query, selections(tables)) as relation:
            return relation.pl()

    def to_polars(self) -> "pl.LazyFrame":
        return self.selection.lazy()

    def to_torch(
        self,
        sample_rate: int | None = None,
        channels: Channels = "mono",
        columns: Sequence[str] | None = None,
    ) -> "TorchDataset":
        """Return a map-style torch Dataset. Its `collate` pads examples for a stock DataLoader."""
        from audiolake.loaders.torch_dataset import TorchDataset

        return TorchDataset(self.selection, sample_rate, channels, columns)

    def info(self) -> dict[str, Any]:
        """Return `rows`, `seconds`, `version`, `columns` and how the table is laid out."""
        return questions.summary(self.selection)

    def files(self) -> list[str]:
        """List the Parquet files of this version; after a filter, those that hold any of its rows."""
        return [self.selection.snapshot.locate(part) for part, _ in self.selection.by_part()]

    def get(self, id: str) -> dict[str, Any]:
        """Return the row with this id, as `ds[i]` would. Raise KeyError if there is none."""
        return self._reader().at(lookup.position_of(self.selection, id))

    def __len__(self) -> int:
        return len(self.selection)

    def __getitem__(self, index: int) -> dict[str, Any]:
        """Return a row as a dict. Audio is float32 at its own rate: (frames,), or (channels, frames)."""
        return self._reader()[index]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        filters = "".join(
            f".filter({predicate!r})" if isinstance(predicate, str) else f".filter({predicate})"
            for predicate in self.selection.filters
        )
        return f"audiolake.open({self.path!r}, version={self.version}){filters}"

    def _reader(self) -> Examples:
        if self._examples is None or self._examples.selection is not self.selection:
            self._examples = Examples(self.selection)
        return self._examples


def selections(tables: dict[str, Any]) -> dict[str, Any]:
    """Swap each Dataset among a query's tables for the selection that the SQL room understands."""
    return {name: table.selection if isinstance(table, View) else table for name, table in tables.items()}
