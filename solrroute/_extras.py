"""Turns a missing optional dependency into advice."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"This needs {error.name}: pip install 'solrroute[{extra}]'"
        raise ModuleNotFoundError(advice, name=error.name) from error
