"""The usual faults of a speech corpus, each as a condition that selects the rows that have it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from audiolake.sql import characters, engine, statistics
from audiolake.sql.sampling import same_audio
from audiolake.sql.selection import POSITION, Selection
from audiolake.store.schema import is_number

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

EXAMPLES = 5
PACE = 2.5  # times faster or slower than a language's median is implausible
CLIPPING = 0.001
SILENCE = 0.6
_SPEED = "length(text) / duration"


class Check(NamedTuple):
    name: str
    note: str
    where: str | None = None  # None if the store lacks what it needs
    evidence: Mapping[str, str] = {}  # SQL to show beside each example; the first orders them


class Example(NamedTuple):
    position: int
    evidence: dict[str, Any]


class Finding(NamedTuple):
    name: str
    note: str
    where: str | None
    rows: int
    seconds: float
    examples: list[Example]


def checks(connection: "Connection", schema: pa.Schema) -> list[Check]:
    """Return the checks, with their thresholds worked out from the rows of `manifest`."""
    names, has_text = schema.names, statistics.has_text(schema)
    if has_text:
        language = "language" if "language" in names else "NULL"
        empty = Check(
            "empty text", "No letter or digit.", r"not regexp_matches(coalesce(text, ''), '[\pL\pN]')"
        )
        found = [empty, _pace(connection, language), _rare(connection, language)]
    else:
        found = [
            Check(name, "There is no text.")
            for name in ("empty text", "implausible speed", "rare characters")
        ]
    audio = same_audio(names)
    how = (
        "The same decoded samples."
        if "audio_hash" in names
        else "The same bytes. `audiolake measure` compares samples."
    )
    found.append(
        Check(
            "duplicate audio",
            how,
            _shared(audio, "count(*) > 1"),
            {"same as": f"min(id) over (partition by {audio})"},
        )
    )
    if has_text:
        where = "text != '' and " + _shared("lower(text)", "count(*) > 1")
        found.append(
            Check(
                "duplicate text",
                "The same transcript, whatever its case.",
                where,
                {"times": "count(*) over (partition by lower(text))"},
            )
        )
    for name, limit, what in (
        ("clipping", CLIPPING, "samples are at full scale"),
        ("silence", SILENCE, "audio is silent"),
    ):
        if name in names and is_number(schema.field(name).type):
            found.append(
                Check(
                    name,
                    f"Over {100 * limit:g}% of the {what}.",
                    f"{name} > {limit}",
                    {name: f"round({name}, 4)"},
                )
            )
        else:
            found.append(Check(name, "Run `audiolake measure` first."))
    for kind, value in (("speaker", "speaker"), ("text", "nullif(lower(text), '')"), ("audio", audio)):
        if "split" in names and kind in names:
            evidence = (
                {kind: value, "split": "split"}
                if kind == "speaker"
                else {"same as": f"min(id) over (partition by {value})", "split": "split"}
            )
            found.append(
                Check(
                    f"{kind} leakage",
                    f"The same {kind} in several splits.",
                    _shared(value, "count(distinct split) > 1"),
                    evidence,
                )
            )
    if "split" not in names:
        found.append(Check("leakage", "Run `audiolake split` first."))
    return found


def _shared(value: str, having: str) -> str:
    return f"{value} in (select {value} from manifest group by 1 having {having})"


def _by_language(language: str, conditions: Mapping[str | None, str], otherwise: str) -> str:
    if language == "NULL" or not conditions:
        return conditions.get(None, otherwise)
    tests = {
        name: "language is null" if name is None else f"language = {engine.literal(name)}"
        for name in conditions
    }
    cases = " ".join(f"when {tests[name]} then {text}" for name, text in conditions.items())
    return f"case {cases} else {otherwise} end"


def _pace(connection: "Connection", language: str) -> Check:
    medians = engine.run(
        connection,
        f"SELECT {language}, median({_SPEED}) FROM manifest WHERE text != '' GROUP BY 1 ORDER BY 1",
    )
    ranges = {
        name: f"{_SPEED} not between {usual / PACE:.3g} and {usual * PACE:.3g}" for name, usual in medians
    }
    note = f"Characters per second over {PACE} times above or below the language's median."
    where = f"text != '' and {_by_language(language, ranges, 'false')}"
    return Check("implausible speed", note, where, {"characters per second": f"round({_SPEED}, 1)"})


def _rare(connection: "Connection", language: str) -> Check:
    rare = {
        name: found
        for name, tally in characters.counts(connection, language).items()
        if (found := characters.rare(tally))
    }
    patterns = {name: engine.literal(characters.pattern(found)) for name, found in rare.items()}
    where = _by_language(
        language, {name: f"regexp_matches(text, {p})" for name, p in patterns.items()}, "false"
    )
    shown = _by_language(
        language, {name: f"regexp_extract_all(text, {p})" for name, p in patterns.items()}, "[]"
    )
    return Check(
        "rare characters", "Rare in the language's transcripts, or never right.", where, {"characters": shown}
    )


def find(connection: "Connection", selection: Selection, check: Check) -> Finding:
    if check.where is None:
        return Finding(check.name, check.note, None, 0, 0.0, [])
    selection.attach(connection, "placed", positions=True)
    rows = f"FROM placed AS manifest_rows WHERE {check.where}"
    ((count, seconds),) = engine.run(connection, f"SELECT count(*), coalesce(fsum(duration), 0) {rows}")
    columns, order = ", ".join([POSITION, *check.evidence.values()]), "2 DESC, 1" if check.evidence else "1"
    found = (
        engine.run(connection, f"SELECT {columns} {rows} ORDER BY {order} LIMIT {EXAMPLES}") if count else []
    )
    examples = [
        Example(position, dict(zip(check.evidence, values, strict=True))) for position, *values in found
    ]
    return Finding(check.name, check.note, check.where, count, seconds, examples)
