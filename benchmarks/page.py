"""The results as Markdown: for the terminal, and between the markers of the performance page."""

import re
from pathlib import Path
from typing import Any

from benchmarks import plot
from benchmarks.jobs import job
from benchmarks.tables import Section, markdown

MARKED = re.compile(r"(<!-- measured: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _sections(saved: dict[str, Any]) -> dict[str, Section]:
    return {name: job(name).present(record["data"]) for name, record in saved.items()}


def blocks(saved: dict[str, Any]) -> dict[str, str]:
    sections = _sections(saved)
    targets = (
        [*target.row(), f"`{name}`"] for name, section in sections.items() for target in section.targets
    )
    return {name: "\n\n".join(section.tables) for name, section in sections.items()} | {
        "targets": markdown(["target", "goal", "measured", "verdict", "job"], targets),
        "machine": "\n\n".join(dict.fromkeys(record["machine"] for record in saved.values())),
    }


def summary(saved: dict[str, Any]) -> str:
    return "\n\n".join(f"## {name}\n\n{text}" for name, text in blocks(saved).items())


def publish(page: Path, saved: dict[str, Any]) -> None:
    """Refill every marked block, and draw the plot beside the page. A block with no results says so."""
    texts = blocks(saved)
    text = MARKED.sub(lambda m: f"{m[1]}\n{texts.get(m[2], 'Not measured.')}\n\n{m[3]}", page.read_text())
    page.write_text(text)
    targets = [target for section in _sections(saved).values() for target in section.targets]
    plot.draw([target for target in targets if target.plotted], page.with_suffix(".png"))
