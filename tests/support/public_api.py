"""Walks the public names. Run as a module, it writes the reference page and extends the record."""

import dataclasses
import enum
import functools
import importlib
import inspect
import re
import sys
import typing

import django
from django.conf import settings

from tests.support import FIXTURES, ROOT

RECORD, REFERENCE = FIXTURES / "public-api.txt", ROOT / "docs/reference.md"
SUBMODULES = (
    "aio query facets events routing discovery sandbox contrib.haystack contrib.opentelemetry"
)
MODULES = ["solrroute", *(f"solrroute.{name}" for name in SUBMODULES.split())]
_MADE_FOR_THE_USER = {"AsyncResults", "Registry", "Registration"} | {
    f"{kind}{name}" for kind in ("", "Async") for name in ("Admin", "Indexer", "Scan")
}
_INTRODUCTION = """# Reference

This page is built from the docstrings by `make reference`. Only the names that are listed here are
public. A program that uses only those keeps working in later releases.
"""


def public_objects():
    """The dotted name and the value of each public class, function, method and property."""
    if not settings.configured:  # Haystack cannot be imported otherwise
        engine = {"ENGINE": "haystack.backends.simple_backend.SimpleEngine"}
        settings.configure(HAYSTACK_CONNECTIONS={"default": engine})
        django.setup()
    for module in map(importlib.import_module, MODULES):
        for name in getattr(module, "__all__", ()):
            value = getattr(module, name)
            if callable(value):
                yield f"{module.__name__}.{name}", value
            for member, each in _members(value).items():
                if isinstance(each, property | functools.cached_property) or callable(each):
                    yield f"{module.__name__}.{name}.{member}", each


def attributes(cls):
    """The names of a class's public data, without what it has from a public base class."""
    data = {name for name, each in _members(cls).items() if isinstance(each, enum.Enum)}
    for owner in _owners(cls):
        data.update(vars(owner).get("__annotations__", ()))
    return sorted(name for name in data if name[0] != "_")


def documentation(value):
    """Never inherited, apart from the attributes that an internal base class describes."""
    if not inspect.isclass(value):
        return inspect.cleandoc(value.__doc__ or "")
    own, *bases = (vars(owner).get("__doc__") or "" for owner in _owners(value) or [value])
    if dataclasses.is_dataclass(value) and own.startswith(f"{value.__name__}("):
        return ""
    sections = [base for base in bases if base.lstrip().startswith("Attributes:")]
    return "\n\n".join(map(inspect.cleandoc, [own, *sections]))


def facts():
    """One line for each thing that a program may rely on."""
    for name, value in public_objects():
        yield name
        if inspect.isclass(value):
            yield from (f"{name}.{attribute}" for attribute in attributes(value))
            yield from (
                f"{name} is a {base.__name__}" for base in value.__mro__[1:] if _is_error(base)
            )
        if inspect.iscoroutinefunction(value):
            yield f"{name} is awaited"
        for position, parameter in enumerate(_parameters(value), 1):
            place = f" at {position}" * (parameter.kind is parameter.POSITIONAL_OR_KEYWORD)
            yield f"{name} takes {_stars(parameter)}{parameter.name}{place}"
            if parameter.default is not parameter.empty:
                yield f"{name} defaults {parameter.name} to {_shown(parameter.default)}"
            elif not _stars(parameter):
                yield f"{name} requires {parameter.name}"
            if typing.get_origin(parameter.annotation) is typing.Unpack:
                keywords = typing.get_args(parameter.annotation)[0].__annotations__
                yield from (f"{name} takes {keyword}" for keyword in keywords)


def breaks(recorded, present):
    """What is gone, and what a known function has come to require."""
    gone = {fact for fact in recorded - present if " requires " not in fact}
    new = (fact.partition(" requires ") for fact in present - recorded)
    return sorted(gone | {"".join(each) for each in new if each[1] and each[0] in recorded})


def reference():
    parts, module = [_INTRODUCTION], None
    for name, value in public_objects():
        home = max((each for each in MODULES if name.startswith(f"{each}.")), key=len)
        if home != module:
            parts.append(f"## `{(module := home)}`\n")
        short = name.removeprefix(f"{home}.")
        call = (
            f"({', '.join(_arguments(value))})"
            if _parameters(value) or inspect.isfunction(value)
            else ""
        )
        awaited = "await " * inspect.iscoroutinefunction(value)
        parts.append(
            f"**`{awaited}{short}{call}`**\n" if "." in short else f"### `{short}{call}`\n"
        )
        text = re.sub(r"(?m)^    (\w+):", r"- `\1`:", documentation(value))
        text = re.sub(r"(?m)^(Args|Attributes):$", r"\1:\n", text).replace("\n        ", "\n  ")
        parts.append(text.replace("Args:", "Arguments:") + "\n")
    return "\n".join(parts)


def _owners(cls):
    """The class, and those of our base classes that are not public themselves."""
    exported = {
        name for module in MODULES for name in getattr(sys.modules.get(module), "__all__", ())
    }
    ours = [each for each in cls.__mro__ if each.__module__.startswith("solrroute")]
    return [each for each in ours if each is cls or each.__name__ not in exported]


def _members(value):
    found = {}
    for owner in reversed(_owners(value)) if inspect.isclass(value) else ():
        found |= {name: getattr(each, "__func__", each) for name, each in vars(owner).items()}
    return {n: each for n, each in found.items() if n[0] != "_" and not inspect.isclass(each)}


def _parameters(value):
    is_class = inspect.isclass(value)
    if not callable(value) or (is_class and not _is_made_by_the_user(value)):
        return []
    parameters = inspect.signature(value.__init__ if is_class else value).parameters.values()
    return [each for each in parameters if each.name not in ("self", "cls") and each.name[0] != "_"]


def _is_made_by_the_user(cls):
    has_own = inspect.isfunction(cls.__init__) and bool(_owners(cls))
    return has_own and cls.__name__ not in _MADE_FOR_THE_USER and not issubclass(cls, enum.Enum)


def _is_error(cls):
    return issubclass(cls, Exception) and cls.__name__[0] != "_"


def _arguments(value):
    is_past_star = False
    for parameter in _parameters(value):
        if parameter.kind is parameter.KEYWORD_ONLY and not is_past_star:
            yield "*"
        is_past_star = parameter.kind is not parameter.POSITIONAL_OR_KEYWORD
        default = "" if parameter.default is parameter.empty else f"={_shown(parameter.default)}"
        yield f"{_stars(parameter)}{parameter.name}{default}"


def _stars(parameter):
    return {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")


def _shown(default):
    return (
        repr(default)
        if isinstance(default, str | int | float | None) and not isinstance(default, enum.Enum)
        else "..."
    )


if __name__ == "__main__":
    recorded, present = set(RECORD.read_text().splitlines()), set(facts())
    if broken := breaks(recorded, present):
        sys.exit("\n".join(["This would break a released program:", *broken]))
    RECORD.write_text("".join(f"{fact}\n" for fact in sorted(present)))
    REFERENCE.write_text(reference())
