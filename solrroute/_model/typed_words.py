"""A visitor's text in the syntax of Solr's edismax, within Solr's limit on clauses."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from solrroute._model.syntax import NOTHING, local
from solrroute.errors import ConfigurationError

_ONLY_WORDS = "uf=-* lowercaseOperators=false q.op=OR mm.autoRelax=false"

# Solr takes 1,024, and synonyms and the rest of the query need some. It makes one for each field
# of each token, and in some scripts each character is a token.
_MOST_CLAUSES, _MOST_CHARS = 960, 10_000
_TOKEN = re.compile(r"[^\W\d_\u0e00-\U0010ffff]+|\d+|[\u0e00-\U0010ffff]")
_SYNTAX = re.compile(r"[\\+\-!():^\[\]\"{}~*?|&/;]|\A(?=AND\Z|OR\Z|NOT\Z)")
_UNREADABLE = re.compile(r"[\x00-\x1f\ud800-\udfff]")
_LONGEST_PHRASES = (4, 3, 2)  # in words, the first that fits
_ONE_TOKEN = re.compile(r"\W*([^\W_]+)\W*")
_FOR_ONE_TYPO, _FOR_TWO_TYPOS = 4, 6  # letters
_WORDS_FOR_A_TYPO = 50  # that Solr takes of each field, each as a clause


@dataclass(frozen=True)
class TextSearch:
    """The arguments of `query.text`, with each number as text."""

    typed: str
    weights: tuple[tuple[str, str], ...]
    all_words: bool
    typos: bool
    prefix_last: bool
    phrase_boost: str | None

    @cached_property
    def words(self) -> list[str]:
        """Raises if there are too many for so many fields."""
        if len(self.typed) > _MOST_CHARS:
            raise ConfigurationError(f"The text is longer than {_MOST_CHARS:,} characters.")
        words, fields = _UNREADABLE.sub(" ", self.typed).split(), len(self.weights)
        if self._room(words, _LONGEST_PHRASES[-1]) < 0:
            for_each = (6 if self.all_words else 2) + (2 if self.phrase_boost else 0)
            most = _MOST_CLAUSES // (for_each * fields + self.all_words)
            raise ConfigurationError(f"The text is too long. This search takes about {most} words.")
        return words

    def clause(self) -> str:
        if not (words := self.words):
            return NOTHING
        # Word by word, Solr misses a synonym of several words, and otherwise a string among them.
        plain_words, near = escaped(words), self._near_misses()
        as_one_string = f' "{plain_words}"^0.01' if len(words) > 1 else ""
        apart = self.in_fields("sow=true mm=0", plain_words + as_one_string)
        clauses = [f"({apart} OR {self.in_fields('sow=false mm=0', plain_words)})^0.5"]
        clauses += [self._roughly(words[at], others) for at, others in near.items()]
        if self.phrase_boost and len(words) > 1:
            pairs = " ".join(f'"{escaped(pair)}"' for pair in itertools.pairwise(words))
            clauses.append(f"{self.in_fields('sow=true mm=0', pairs)}^{self.phrase_boost}")
        clause = " OR ".join(clauses)
        if self.all_words:
            taken = self._taken_by(near)
            longest = next(n for n in _LONGEST_PHRASES if self._room(words, n) >= taken)
            in_any = self.in_fields("sow=true mm=100%", _each_required(words, longest, near))
            in_one = self.in_fields("sow=false mm=100%", plain_words)
            clause = f"+({clause} OR {NOTHING}) +({in_any} OR {in_one})^=0"
        return f"({clause})"

    def in_fields(self, settings: str, syntax: str) -> str:
        return _edismax(" ".join(map("^".join, self.weights)), settings, syntax)

    def _roughly(self, word: str, others: str) -> str:
        """The word itself scores here as its near misses do, and elsewhere too. So it ranks first.

        That holds in whichever fields they are, as a field's weight only breaks ties here.
        """
        heaviest = max(float(weight) for _, weight in self.weights) or 1
        in_each = (
            f"{_edismax(name, 'sow=true mm=0', f'{escaped([word])} {others}')}"
            f"^={1 + float(weight) / heaviest / 1000:.6f}"
            for name, weight in self.weights
        )
        return f"({{!maxscore v={local(' OR '.join(in_each))}}})"

    def _near_misses(self) -> dict[int, str]:
        """By the place of a word. If Solr cannot take them for all, the longest words get them."""
        words, near = self.words, dict[int, str]()
        room = self._room(words, _LONGEST_PHRASES[-1])
        stems = [found[1] if (found := _ONE_TOKEN.fullmatch(w)) else "" for w in words]
        wanted = []
        if self.prefix_last and self.typed[-1].isalnum():
            wanted.append((len(words) - 1, f"{stems[-1] or escaped(words[-1:])}*"))
        for at in sorted(range(len(words)), key=lambda at: -len(stems[at])) if self.typos else ():
            if len(stems[at]) >= _FOR_ONE_TYPO and stems[at].isalpha():
                wanted.append((at, f"{stems[at]}~{1 if len(stems[at]) < _FOR_TWO_TYPOS else 2}"))
        for at, syntax in wanted:
            if self._taken_by(more := near | {at: f"{near.get(at, '')} {syntax}"}) <= room:
                near = more
        return near

    def _taken_by(self, near: Mapping[int, str]) -> int:
        clauses = sum(3 + _WORDS_FOR_A_TYPO * others.count("~") for others in near.values())
        return clauses * len(self.weights) * (2 if self.all_words else 1)

    def _room(self, words: Sequence[str], longest_phrase: int) -> int:
        """How many clauses are left."""
        fields = len(self.weights)
        used = _clauses(words, fields, longest_phrase if self.all_words else 0)
        return _MOST_CLAUSES - used - (2 * fields * _tokens(words) if self.phrase_boost else 0)


def _edismax(fields: str, settings: str, syntax: str) -> str:
    return f"({{!edismax qf='{fields}' {_ONLY_WORDS} {settings} v={local(syntax)}}})"


def escaped(words: Sequence[str]) -> str:
    return " ".join(_SYNTAX.sub(r"\\\g<0>", word) for word in words)


def _each_required(words: Sequence[str], longest: int, near: Mapping[int, str]) -> str:
    """Each word has to be in some field, by itself or in a phrase with its neighbours.

    A field drops its stop words from a phrase, and knows the synonyms of a whole phrase. A word
    that every field drops leaves only the `*:*` beside it.
    """
    clauses = []
    for at, word in enumerate(words):
        phrases = [f'"{escaped(phrase)}"' for phrase in _phrases_around(words, at, longest)]
        clauses.append(f"+( ( +{escaped([word])} *:* ) {' '.join(phrases)}{near.get(at, '')} )")
    return " ".join(clauses)


def _phrases_around(words: Sequence[str], at: int, longest: int) -> list[Sequence[str]]:
    return [
        words[start : start + length]
        for length in range(2, longest + 1)
        for start in range(max(at - length + 1, 0), min(at, len(words) - length) + 1)
    ]


def _tokens(words: Sequence[str]) -> int:
    return sum(len(_TOKEN.findall(word)) or 1 for word in words)


def _clauses(words: Sequence[str], fields: int, longest_phrase: int) -> int:
    """Of the whole of `text`. It has phrases only if all words are required."""
    tokens = _tokens(words)
    if not longest_phrase:
        return fields * (2 * tokens + 1)
    phrases = sum(len(_phrases_around(words, at, longest_phrase)) for at in range(len(words)))
    return fields * (4 * tokens + phrases + 1) + len(words)
