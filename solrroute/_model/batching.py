"""Takes documents some at a time, by their size as well as their number."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_DOCUMENTS_AT_ONCE, _BYTES_AT_ONCE = 500, 4 << 20


def is_batch_full(count: int, size: int) -> bool:
    """For documents that are handled some at a time. `size` is the sum of their `rough_size`."""
    return count >= _DOCUMENTS_AT_ONCE or size >= _BYTES_AT_ONCE


def rough_size(value: Any) -> int:
    if isinstance(value, dict):
        return sum(map(rough_size, value.values()))
    if isinstance(value, list | tuple):
        return sum(map(rough_size, value))
    return len(value) if isinstance(value, str | bytes) else 8


def in_batches(items: Iterable[T], size_of: Callable[[T], int] = rough_size) -> Iterator[list[T]]:
    """It takes no item before it has given the batch of those before."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        if is_batch_full(len(batch), size := size + size_of(item)):
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
