"""A visitor's text in the syntax of Solr's edismax, within Solr's limit on clauses."""

import re
from collections.abc import Sequence

from solrroute.errors import ConfigurationError

ONLY_WORDS = "uf=-* lowercaseOperators=false q.op=OR mm.autoRelax=false"

# Solr takes 1,024, and synonyms and the rest of the query need some. It makes one for each field
# of each token, and in some scripts each character is a token.
_MOST_CLAUSES, _MOST_CHARS = 960, 10_000
_TOKEN = re.compile(r"[^\W\d_\u0e00-\U0010ffff]+|\d+|[\u0e00-\U0010ffff]")
_SYNTAX = re.compile(r"[\\+\-!():^\[\]\"{}~*?|&/;]|\A(?=AND\Z|OR\Z|NOT\Z)")
_UNREADABLE = re.compile(r"[\x00-\x1f\ud800-\udfff]")
_LONGEST_PHRASES = (4, 3, 2)  # in words, the first that fits


def words_of(typed: str, fields: int, *, all_words: bool) -> list[str]:
    """Raises if there are too many for so many fields."""
    if len(typed) > _MOST_CHARS:
        raise ConfigurationError(f"The text is longer than {_MOST_CHARS:,} characters.")
    words = _UNREADABLE.sub(" ", typed).split()
    longest = _LONGEST_PHRASES[-1] if all_words else 0
    if _clauses(words, fields, longest) > _MOST_CLAUSES:
        most = _MOST_CLAUSES // (6 * fields + 1 if all_words else 2 * fields)
        raise ConfigurationError(f"The text is too long. This search takes about {most} words.")
    return words


def escaped(words: Sequence[str]) -> str:
    return " ".join(_SYNTAX.sub(r"\\\g<0>", word) for word in words)


def each_required(words: Sequence[str], fields: int) -> str:
    """Each word has to be in some field, by itself or in a phrase with its neighbours.

    A field drops its stop words from a phrase, and knows the synonyms of a whole phrase. A word
    that every field drops leaves only the `*:*` beside it.
    """
    longest = next(n for n in _LONGEST_PHRASES if _clauses(words, fields, n) <= _MOST_CLAUSES)
    clauses = []
    for at, word in enumerate(words):
        phrases = [f'"{escaped(phrase)}"' for phrase in _phrases_around(words, at, longest)]
        clauses.append(f"+( ( +{escaped([word])} *:* ) {' '.join(phrases)} )")
    return " ".join(clauses)


def _phrases_around(words: Sequence[str], at: int, longest: int) -> list[Sequence[str]]:
    return [
        words[start : start + length]
        for length in range(2, longest + 1)
        for start in range(max(at - length + 1, 0), min(at, len(words) - length) + 1)
    ]


def _clauses(words: Sequence[str], fields: int, longest_phrase: int) -> int:
    """Of the whole of `text`. It has phrases only if all words are required."""
    tokens = sum(len(_TOKEN.findall(word)) or 1 for word in words)
    if not longest_phrase:
        return fields * (2 * tokens + 1)
    phrases = sum(len(_phrases_around(words, at, longest_phrase)) for at in range(len(words)))
    return fields * (4 * tokens + phrases + 1) + len(words)
