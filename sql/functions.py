"""The functions that audiolake adds to SQL: normalizing transcripts, and their error rates.

DuckDB hands each function a few thousand rows at a time as Arrow arrays. It leaves out the rows in which
an argument is null, and gives null for them.
"""

import re
import sys
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from audiolake.base.lazy import pc

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

# Part of the key of every cached filter. Raise the number when one changes.
VERSION = f"2, Unicode {unicodedata.unidata_version}"

_APOSTROPHES = re.compile(
    r"""  [\u2018\u2019\u00b4`]      # curly quotes, and accents that people type for them
        | \u05f3                     # Hebrew's geresh
        | \u02bc (?<=\w.) (?=\w)     # the apostrophe that counts as a letter, as in Ukrainian
    """,
    re.VERBOSE,
)
# Signs that stand inside a word. A space in their place would make two words of it.
_INNER_SIGNS = re.compile(
    r"""  [\u055b\u055c\u055e]                                 # Armenian stress, exclamation and question
        | \u0640                                               # Arabic's tatweel, which only stretches
        | ["\u05f4] (?<=[\u0591-\u05ea].) (?=[\u05d0-\u05ea])  # in a Hebrew abbreviation
        | \u00b7 (?<=[lL].) (?=[lL])                           # Catalan's raised dot
        | [\u00a8\u00af\u00b8\u02d8-\u02dd]                    # accents that sit on no letter
    """,
    re.VERBOSE,
)
_JOINERS = "\u200c\u200d"  # invisible, but part of the spelling in Persian and in India's scripts
_ZERO_WIDTH_SPACE = "\u200b"
_LOOSE_PUNCTUATION = re.compile(
    r"""  '     (?: (?<![^ '.,].) | (?![^ '.,]) )  # an apostrophe without a letter before it, or after it
        | [.,]  (?: (?<!\d.)      | (?!\d)      )  # a point or comma without a digit before it, or after it
    """,
    re.VERBOSE,
)
# What NFKC and lower case take apart, though it is one letter: Thai and Lao AM, and Turkish dotted I.
_REJOINED = {"\u0e4d\u0e32": "\u0e33", "\u0ecd\u0eb2": "\u0eb3", "i\u0307": "i"}


class _Replacements(dict[int, str]):
    """A table for `str.translate` that decides about each character when it first meets it."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if character in "'.," or character in _JOINERS:  # their neighbours decide
            replacement = character
        elif character == _ZERO_WIDTH_SPACE or category[0] in "PSZ" or category == "Cc":
            replacement = " "
        elif category == "Cf" or unicodedata.name(character, "").startswith("VARIATION SELECTOR"):
            replacement = ""  # soft hyphens, marks of direction, and the like
        else:
            replacement = character
        self[code] = replacement
        return replacement


_REPLACEMENTS = _Replacements()


def normalize(text: str) -> str:
    """Return text in lower case, without punctuation or symbols, and with one space between words.

    Accents, vowel signs and other marks stay. So do an apostrophe inside a word, and a point or comma
    between digits.

    >>> normalize("'Don\\u2019t'  re-read Café №3.5, OK?")
    "don't re read café no3.5 ok"
    """
    if not text.isascii() or "`" in text:
        text = unicodedata.normalize("NFKC", _INNER_SIGNS.sub("", _APOSTROPHES.sub("'", text)))
    text = _LOOSE_PUNCTUATION.sub(" ", text.lower().translate(_REPLACEMENTS))
    if text.isascii():
        return " ".join(text.split())
    for apart, whole in _REJOINED.items():
        text = text.replace(apart, whole)
    words = [word for word in text.split() if word.strip(_JOINERS)]  # emoji leave their joiners behind
    return unicodedata.normalize("NFC", " ".join(words))


def normalize_text(texts: pa.ChunkedArray) -> pa.Array:
    """Apply `normalize` to each text."""
    return pa.array(map(normalize, texts.to_pylist()), pa.large_string(), size=len(texts))


def word_count(texts: pa.ChunkedArray) -> pa.Array:
    """Count each text's words."""
    return pa.array(_words(texts).counts)


def word_errors(references: pa.ChunkedArray, hypotheses: pa.ChunkedArray) -> pa.Array:
    """Count the fewest words to substitute, delete or insert to turn each reference into its hypothesis."""
    return pa.array(_word_distances(_words(references), _words(hypotheses)))


def wer(references: pa.ChunkedArray, hypotheses: pa.ChunkedArray) -> pa.Array:
    """Return the word errors for each word of the reference."""
    expected = _words(references)
    return _rate(_word_distances(expected, _words(hypotheses)), expected.counts)


def cer(references: pa.ChunkedArray, hypotheses: pa.ChunkedArray) -> pa.Array:
    """Return the character errors for each character of the reference. Spaces count, except at the ends."""
    expected = pc.utf8_trim_whitespace(references)
    heard = pc.utf8_trim_whitespace(hypotheses)
    errors = _distances(expected.to_pylist(), heard.to_pylist())
    return _rate(errors, pc.utf8_length(expected).to_numpy())


def _rate(errors: np.ndarray, lengths: np.ndarray) -> pa.Array:
    """Divide errors by lengths. An empty reference has the length 1, as in jiwer."""
    return pa.array(errors / np.maximum(lengths, 1))


class _Words(NamedTuple):
    """The words of several texts."""

    words: pa.Array  # of all the texts, in order
    counts: np.ndarray  # for each text


def _words(texts: pa.ChunkedArray) -> _Words:
    """Split texts at whitespace."""
    trimmed = pc.utf8_trim_whitespace(texts.cast(pa.large_string()).combine_chunks())
    has_words = pc.binary_length(trimmed).to_numpy() > 0  # an empty text would be split into one empty word
    lists = pc.utf8_split_whitespace(trimmed if has_words.all() else trimmed.filter(has_words))
    counts = np.zeros(len(texts), np.int64)
    counts[has_words] = pc.list_value_length(lists).to_numpy()
    return _Words(lists.flatten(), counts)


def _word_distances(references: _Words, hypotheses: _Words) -> np.ndarray:
    """Return the edit distances in words. Each distinct word becomes one character, which is far quicker."""
    encoded = pa.concat_arrays([references.words, hypotheses.words]).dictionary_encode()
    numbers = encoded.indices.to_numpy()
    symbols: Sequence[Any]
    if len(encoded.dictionary) <= sys.maxunicode:
        symbols = numbers.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")
    else:
        symbols = numbers.tolist()
    bounds = np.cumsum(np.concatenate([[0], references.counts, hypotheses.counts])).tolist()
    texts = [symbols[start:end] for start, end in pairwise(bounds)]
    rows = len(references.counts)
    return _distances(texts[:rows], texts[rows:])


def _distances(references: Sequence[Any], hypotheses: Sequence[Any]) -> np.ndarray:
    """Return the Levenshtein distance of each pair."""
    from rapidfuzz.distance import Levenshtein
    from rapidfuzz.process import cpdist

    return cpdist(references, hypotheses, scorer=Levenshtein.distance, dtype=np.int64)


class _Function(NamedTuple):
    compute: Callable[..., pa.Array]
    texts: int  # how many arguments it takes
    result: str  # the SQL type


FUNCTIONS = {
    "normalize_text": _Function(normalize_text, texts=1, result="VARCHAR"),
    "word_count": _Function(word_count, texts=1, result="BIGINT"),
    "word_errors": _Function(word_errors, texts=2, result="BIGINT"),
    "wer": _Function(wer, texts=2, result="DOUBLE"),
    "cer": _Function(cer, texts=2, result="DOUBLE"),
}
_LENT_DATABASE = "audiolake_functions"
_LENT_SCHEMA = f"{_LENT_DATABASE}.transcripts"  # not main, where `create_function` looks for a clash
_NAMES = re.compile(rf"\b({'|'.join(FUNCTIONS)})\b\"?\s*[(/-]", re.IGNORECASE)  # a comment may precede the (


def register(connection: "Connection", prefix: str = "") -> None:
    """Give a database the functions, with `prefix` before their names, unless it has them."""
    import duckdb
    from duckdb.func import PythonUDFType

    for name, function in FUNCTIONS.items():
        with suppress(duckdb.NotImplementedException, duckdb.CatalogException):  # the name is taken
            connection.create_function(
                prefix + name,
                function.compute,
                ["VARCHAR"] * function.texts,
                function.result,
                type=PythonUDFType.ARROW,
            )


def lend(connection: "Connection") -> None:
    """Give the user's own connection the functions, and leave their names free.

    DuckDB cannot define a function twice. So these are macros in a schema at the end of the search path,
    and a function of the user's wins, whether it is defined earlier or later.
    """
    with connection.cursor() as setup:  # outside the user's transaction, which may write only one database
        register(setup, prefix="audiolake_")
        setup.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {_LENT_DATABASE}")
        setup.execute(f"CREATE SCHEMA IF NOT EXISTS {_LENT_SCHEMA}")
        for name, function in FUNCTIONS.items():
            texts = "reference, hypothesis" if function.texts == 2 else "transcript"
            macro = f"{_LENT_SCHEMA}.{name}({texts})"
            setup.execute(f"CREATE MACRO IF NOT EXISTS {macro} AS audiolake_{name}({texts})")
    [(path,)] = connection.sql("SELECT current_setting('search_path')").fetchall()
    if _LENT_DATABASE not in path:
        # Python functions are in system.main, which DuckDB otherwise searches last.
        connection.execute("SET search_path = ?", [f"{path or 'main'},system.main,{_LENT_SCHEMA}"])


def may_be_called_by(sql: str) -> bool:
    """Tell whether SQL may call one of the functions.

    >>> may_be_called_by("WER(text, hypothesis) < 0.2"), may_be_called_by("wer < 0.2")
    (True, False)
    """
    return bool(_NAMES.search(sql))
