"""Names fields in `fl`, which has no quotes, so that Solr returns their stored values."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from solrroute._model.schema import Schema, is_identifier
from solrroute.errors import ConfigurationError

_BRACKET_OR_QUOTE = re.compile(r"[(\[{\"']")
_NOT_IN_A_GLOB = re.compile(r"^[\d.]|[^\w.*?]", re.ASCII)


def entries_of(fields: str | Iterable[str]) -> list[str]:
    """Commas part them, and in a single text spaces too, unless within brackets or quotes."""
    is_text, entries = isinstance(fields, str), []
    for listed in [fields] if isinstance(fields, str) else fields:
        entries.append("")
        depth = 0
        for piece in re.findall(r"\"[^\"]*\"|'[^']*'|.", listed, re.DOTALL):
            depth += (piece in ("(", "[", "{")) - (piece in (")", "]", "}"))
            if depth <= 0 and (piece == "," or (is_text and piece.isspace())):
                entries.append("")
            else:
                entries[-1] += piece
    return list(dict.fromkeys(filter(None, map(str.strip, entries))))


def is_glob(entry: str) -> bool:
    return "*" in entry or "?" in entry


def is_name(entry: str, schema: Schema | None) -> bool:
    """Whether it is a field or a glob, and not the score, a function, a transformer or a renaming.

    `dc:title_s` could be either. It is a field if the schema allows one of that name.
    """
    if schema and entry in schema.names:
        return True
    if entry == "score" or _BRACKET_OR_QUOTE.search(entry):
        return False
    return ":" not in entry or is_glob(entry) or not schema or bool(schema.field(entry))


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(_as_regex(pattern).fullmatch(name) for pattern in patterns)


class FieldList:
    """Where no entry of `fl` stands for just one field, it asks for more and removes the rest.

    Attributes:
        asked: The entries of `fl`.
        is_wider: Whether Solr may return fields that were not wanted.
    """

    def __init__(self, entries: Sequence[str], schema: Schema | None) -> None:
        """`schema` is None if Solr withholds it."""
        self._entries, self._schema = entries, schema
        names = [entry for entry in entries if is_name(entry, schema)]
        self.asked = [_safe(entry, schema) if entry in names else entry for entry in entries]
        if "*" not in names and (not schema or _needs_all(names, self.asked, schema)):
            self.asked.append("*")
        self.is_wider = self.asked != list(entries)
        keys = {key for entry in entries for key in (entry, entry.partition(":")[0])}
        keys -= {name.partition(":")[0] for name in names}
        self._is_wanted = functools.lru_cache(4096)(lambda n: n in keys or matches(n, names))

    def check_against(self, applied: str | Sequence[str]) -> None:
        """Raises if a handler's invariant `fl` leaves out something that was asked for."""
        if applied == ",".join(self.asked):
            return
        theirs = entries_of(applied if isinstance(applied, str) else " ".join(applied))
        for entry, asked in zip(self._entries, self.asked, strict=False):
            field = self._schema.field(entry) if self._schema else None
            has_glob = matches(entry, theirs) and is_name(entry, self._schema)
            if not (asked in theirs or (has_glob and not (field and field.is_hidden))):
                raise ConfigurationError(
                    f"Solr's handler sets fl itself, and leaves out {entry!r}. "
                    "Give the client another search_handler."
                )

    def trimmed(self, documents: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if not self.is_wider:
            return documents
        return [{n: v for n, v in each.items() if self._is_wanted(n)} for each in documents]


def _safe(name: str, schema: Schema | None) -> str:
    """Solr would take `2024` for a number, and `dc:title` for a renaming."""
    if is_identifier(name) and name != "score":
        return name
    if schema and not is_glob(name) and (field := schema.field(name)) and field.is_hidden:
        raise ConfigurationError(
            f"Solr cannot return {name!r}. It has to be asked for by name, as it is not stored, "
            "and Solr reads that name as syntax. Give the field useDocValuesAsStored."
        )
    if name == "score":
        return "scor?"
    return _NOT_IN_A_GLOB.sub(lambda found: "??" if ord(found[0]) > 0xFFFF else "?", name)


def _needs_all(names: Sequence[str], asked: Sequence[str], schema: Schema) -> bool:
    """Whether Solr gives the right values only if it is asked for `*` too."""
    # Beside any other glob, it leaves out the fields that have to be asked for by name.
    is_hidden = ((field := schema.field(name)) and field.is_hidden for name in names)
    if any(map(is_glob, asked)) and any(is_hidden):
        return True
    # If all that is asked for has docValues, it answers from those, which may be cut short.
    return any(_may_be_cut(name, schema) for name in names)


def _may_be_cut(name: str, schema: Schema) -> bool:
    if is_glob(name):
        return any(_may_overlap(name, other) for other in schema.altered_in_doc_values)
    return bool((field := schema.field(name)) and field.is_altered_in_doc_values)


def _may_overlap(one: str, other: str) -> bool:
    if not is_glob(other):
        return matches(other, [one])
    ours, theirs = re.split(r"[*?]", one), re.split(r"[*?]", other)
    starts_agree = ours[0].startswith(theirs[0]) or theirs[0].startswith(ours[0])
    return starts_agree and (ours[-1].endswith(theirs[-1]) or theirs[-1].endswith(ours[-1]))


@functools.lru_cache(1024)
def _as_regex(glob: str) -> re.Pattern[str]:
    return re.compile(re.escape(glob).replace(r"\*", ".*").replace(r"\?", "."), re.DOTALL)
