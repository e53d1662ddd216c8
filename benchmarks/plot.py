"""The page's plot: audiolake's speed over each peer's, beside the goal."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.tables import Target, number

COLOURS = {True: "#1b7f79", False: "#d9822b"}


def draw(targets: Sequence[Target], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    figure = Figure(figsize=(10, 1.2 + 0.4 * len(targets)), layout="constrained")
    axes = figure.subplots()
    rows = range(len(targets))
    ratios, goals = [target.measured for target in targets], [target.goal for target in targets]
    axes.barh(rows, [ratio - 1 for ratio in ratios], 0.6, left=1, color=[COLOURS[t.met] for t in targets])
    marks = axes.scatter(goals, rows, marker="|", s=330, color="black", zorder=3, label="goal")
    for row, ratio, goal in zip(rows, ratios, goals, strict=True):
        axes.text(1.12 * max(ratio, goal, 1), row, f"{number(ratio)}x", va="center")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xlim(min([1, *ratios, *goals]) / 1.5, max([1, *ratios, *goals]) * 2.5)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(rows, [target.what for target in targets])
    axes.invert_yaxis()
    axes.set_xlabel("audiolake's speed over the peer's, per CPU second")
    axes.spines[["top", "right"]].set_visible(False)
    verdicts = [Patch(color=COLOURS[True], label="met"), Patch(color=COLOURS[False], label="missed")]
    axes.legend(handles=[*verdicts, marks], loc="lower right", frameon=False, markerscale=0.6)
    figure.savefig(path, dpi=110)
