"""SQL text as tokens, by DuckDB's own tokenizer, which knows what lies inside quotes and comments."""

import re
from itertools import pairwise
from typing import NamedTuple

_QUOTED = re.compile(r"""\w?'(?:[^']|'')*'|"(?:[^"]|"")*"|(\$\w*\$).*?\1""", re.DOTALL)
_COMMENT = re.compile(r"--|/\*")


class Token(NamedTuple):
    kind: str  # "keyword", "identifier", "operator", "string_const", "numeric_const" or "comment"
    text: str  # with the whitespace after it

    @property
    def word(self) -> str:
        """The token alone, in lower case."""
        return self.text.strip().lower()


def tokens(text: str) -> list[Token]:
    """Split SQL into tokens.

    >>> [token.word for token in tokens("Select 'é;' ;")]
    ['select', "'é;'", ';']
    """
    import duckdb

    encoded = text.encode()  # the tokenizer counts bytes
    marks = [*duckdb.tokenize(text), (len(encoded), None)]
    found = []
    for (start, kind), (end, _) in pairwise(marks):
        assert kind is not None
        found += _split_comment(Token(kind.name, encoded[start:end].decode()))
    return found


def _split_comment(token: Token) -> list[Token]:
    """DuckDB 1 reports no comments, so each arrives on the end of the token before it."""
    quoted = _QUOTED.match(token.text)
    comment = _COMMENT.search(token.text, quoted.end() if quoted else 0)
    if token.kind == "comment" or comment is None:
        return [token]
    return [Token(token.kind, token.text[: comment.start()]), Token("comment", token.text[comment.start() :])]


def without_comments(text: str) -> str:
    """Return SQL to which more can be added on the same line.

    >>> without_comments("text = '--' -- it's a note")
    "text = '--'"
    """
    return "".join(" " if token.kind == "comment" else token.text for token in tokens(text)).strip()


def without_ending(text: str) -> str:
    """Remove a final semicolon with the comments around it. DuckDB refuses a query that has one after it.

    >>> without_ending("select ';' ; -- note")
    "select ';'"
    """
    if ";" not in text:
        return text
    found = tokens(text)
    ending = []
    while found and (found[-1].kind == "comment" or found[-1].word == ";"):
        ending.append(found.pop())
    if all(token.kind == "comment" for token in ending):
        return text
    return "".join(token.text for token in found).rstrip()
