"""Solr's compositeId hash.

A key `tenant!doc` takes its top 16 bits from the tenant's hash and the rest from the document's;
`a!b!doc` splits 8, 8 and 16; `tenant/4!doc` sets the count. Solr never refuses a key, so the odd
cases here reproduce what Java's arithmetic makes of them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import mmh3

_ALL_BITS = 0xFFFFFFFF


@dataclass(frozen=True, slots=True)
class HashRange:
    """A range of signed 32-bit hashes, such as those of the documents that a shard owns.

    `hash in range` tests a hash, and `str(range)` gives Solr's form, such as `80000000-ffffffff`.

    Attributes:
        low: The lowest hash in the range.
        high: The highest hash in the range, which is included.
    """

    low: int
    high: int

    def __contains__(self, value: int) -> bool:
        return self.low <= value <= self.high

    def __str__(self) -> str:
        return f"{self.low & _ALL_BITS:x}-{self.high & _ALL_BITS:x}"

    def overlaps(self, other: "HashRange") -> bool:
        """Whether the two ranges have any hash in common."""
        return self.low <= other.high and other.low <= self.high

    @classmethod
    def parse(cls, text: str) -> "HashRange":
        """Read Solr's form of a range, such as `80000000-ffffffff`.

        Raises:
            ValueError: The text is not two hexadecimal numbers joined by a hyphen.
        """
        low, high = text.split("-")
        return cls(_signed(int(low, 16)), _signed(int(high, 16)))


def hash_whole(text: str) -> int:
    """MurmurHash3 of the text, in which `!` means nothing."""
    return mmh3.hash(text.encode())


def hash_key(key: str) -> int:
    """The signed 32-bit hash that Solr's compositeId router gives an id or a route key.

    The document belongs to the shard whose `range` contains it. A key such as `tenant!42` takes its
    top 16 bits from `tenant`, so that the documents of one tenant stay together.
    """
    if "!" not in key:
        return mmh3.hash(key.encode())
    prefix, last_part, last_mask = _split(key)
    return _signed(prefix | hash_whole(last_part) & last_mask)


def hash_keys(keys: Sequence[str]) -> Iterable[int]:
    # Encoding also refuses a lone surrogate, before mmh3 sees it.
    return map(hash_key if b"!" in "".join(keys).encode() else mmh3.hash, keys)


def key_range(key: str) -> HashRange:
    """The hashes that a search with `_route_=key` covers under Solr's compositeId router.

    For a prefix such as `tenant!`, they include the hash of every id that starts with it. For a key
    without `!`, the range holds only that key's own hash.
    """
    if "!" not in key:
        return HashRange(hash_key(key), hash_key(key))
    prefix, _, last_mask = _split(key)
    if not any(_masks(_parts(key))[:-1]):
        return HashRange(-(2**31), 2**31 - 1)
    return HashRange(_signed(prefix), _signed(prefix | last_mask))


def _split(key: str) -> tuple[int, str, int]:
    """The bits fixed by the leading parts, then the last part and its mask."""
    parts = _parts(key)
    *masks, last_mask = _masks(parts)
    prefix = 0
    for (text, _), mask in zip(parts, masks, strict=False):
        prefix |= hash_whole(text) & mask
    return prefix, parts[-1][0], last_mask


def _parts(key: str) -> list[tuple[str, int]]:
    """Each part's text and the number of bits it asks for."""
    texts = key.split("!", 2)
    if texts[1:] == ["", ""]:
        texts.pop()
    default_bits = 16 if len(texts) == 2 else 8
    parts = []
    for text in texts[:-1]:
        name, slash, count = text.partition("/")
        parts.append((name, _bit_count(count)) if name and slash else (text, default_bits))
    return [*parts, (texts[-1], 0)]


def _bit_count(text: str) -> int:
    digits = text.lstrip("0") or "0"
    valid = len(digits) <= 2 and digits.isascii() and digits.isdigit() and int(digits) <= 32
    return int(digits) if valid else -1


def _masks(parts: list[tuple[str, int]]) -> tuple[int, ...]:
    first_bits = parts[0][1]
    first = _top(first_bits)
    if len(parts) == 2:
        return first, 0 if first_bits == 32 else _ALL_BITS >> (first_bits % 32)
    both_bits = first_bits + parts[1][1]
    second = first ^ _top(both_bits)
    return first, second, 0 if both_bits == 32 else ~(first | second) & _ALL_BITS


def _top(bits: int) -> int:
    return (_ALL_BITS << ((32 - bits) % 32)) & _ALL_BITS if bits else 0


def _signed(value: int) -> int:
    return value - 2**32 if value >= 2**31 else value
