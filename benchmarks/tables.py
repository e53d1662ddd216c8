"""From trials to the Markdown tables and targets of the performance page."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

GIGABYTE = 1e9
Runs = Sequence[dict[str, Any]]


@dataclass(frozen=True)
class Target:
    what: str
    measured: float
    goal: float
    unit: str = "x"
    at_most: bool = False
    plotted: bool = False  # a speed over a peer's

    @property
    def met(self) -> bool:
        return self.measured <= self.goal if self.at_most else self.measured >= self.goal

    def row(self) -> list[str]:
        goal = f"{'at most' if self.at_most else 'at least'} {self.goal:,g}{self.unit}"
        return [self.what, goal, number(self.measured) + self.unit, "met" if self.met else "**missed**"]


@dataclass
class Section:
    tables: list[str] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)


def number(value: float) -> str:
    """Round to three significant digits.

    >>> [number(value) for value in (0.012345, 1.5, 123456)]
    ['0.0123', '1.50', '123,000']
    """
    if value == 0:
        return "0"
    value = float(f"{value:.3g}")
    return f"{value:,.{max(2 - math.floor(math.log10(abs(value))), 0)}f}"


def median(runs: Runs, figure: str = "cpu") -> float:
    return float(statistics.median(run[figure] for run in runs))


def spread(runs: Runs, figure: str = "cpu") -> str:
    """The median, with the range of the trials."""
    values = [run[figure] for run in runs]
    ends = f" ({number(min(values))} to {number(max(values))})" if len(values) > 1 else ""
    return number(median(runs, figure)) + ends


def peak_megabytes(runs: Runs) -> float:
    """Only the first trial ran in a fresh process."""
    return float(runs[0]["peak"] / 1e6)


def under_a_gigabyte(what: str, runs: Runs) -> Target:
    return Target(f"Peak memory: {what}", peak_megabytes(runs), GIGABYTE / 1e6, " MB", at_most=True)


def speedup(what: str, ours: Runs, theirs: Runs, goal: float) -> Target:
    return Target(what, median(theirs) / median(ours), goal, plotted=True)


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def is_limit(name: str) -> bool:
    return name.startswith("limit")


def peers(trials: dict[str, Runs]) -> list[str]:
    """Name the peers, the fastest first."""
    names = (name for name in trials if not is_limit(name) and not name.startswith("audiolake"))
    return sorted(names, key=lambda name: median(trials[name]))


def race(title: str, trials: dict[str, Runs], amount: float | None = None, unit: str = "") -> str:
    """Tabulate contestants that did the same `amount` of work, and mark each peer that beat audiolake."""
    ours = median(next(runs for name, runs in trials.items() if name.startswith("audiolake")))
    winners = [name for name in peers(trials) if median(trials[name]) < ours]
    header = [title, *([unit] if amount else []), "CPU s (range)", "wall s", "peak MB", "trials"]
    rows = (
        [
            name + (" **(beats audiolake)**" if name in winners else ""),
            *([number(amount / median(runs))] if amount else []),
            spread(runs),
            number(median(runs, "wall")),
            number(peak_megabytes(runs)),
            len(runs),
        ]
        for name, runs in trials.items()
    )
    return markdown(header, rows)
