"""Puts text on the terminal. Text from a cluster or a file is never markup or an escape."""

import json

import orjson
import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from solrroute import Replica, events

console = Console(markup=False, highlight=False, emoji=False)
errors = Console(markup=False, highlight=False, emoji=False, stderr=True)


def printable(value: object, *, keep_lines: bool = False) -> str:
    """The value as text, with control characters spelt out."""
    return "".join(
        char if char.isprintable() or (keep_lines and char == "\n") else ascii(char)[1:-1]
        for char in str(value)
    )


def say(text: object, style: str | None = None) -> None:
    console.print(printable(text), style=style, soft_wrap=True)


def note(text: object) -> None:
    """A line for the person, apart from the output that a program reads."""
    errors.print(printable(text), soft_wrap=True)


def confirm(question: str, is_answered: bool) -> None:
    if not is_answered:
        typer.confirm(printable(question), abort=True, err=True)


def print_json(value: object) -> None:
    """On one line and in ASCII, which leaves nothing for a terminal to interpret."""
    plain = orjson.loads(orjson.dumps(value, default=dict))
    print(json.dumps(plain), flush=True)


def progress_bar() -> Progress:
    counts = TextColumn("{task.description}")
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), counts
    is_hidden = not errors.is_terminal
    return Progress(
        *columns, console=errors, transient=True, disable=is_hidden, redirect_stdout=False
    )


def describe(event: events.Event) -> str:
    match event:
        case events.LeaderChanged(collection, shard, _, None):
            return f"{collection}/{shard} has no leader"
        case events.LeaderChanged(collection, shard, _, Replica(node_name=node)):
            return f"{collection}/{shard} is led by {node}"
        case events.ReplicaChanged(collection, shard, Replica(name=name), None):
            return f"{collection}/{shard}/{name} was removed"
        case events.ReplicaChanged(collection, shard, _, Replica() as replica):
            role = ", leader" if replica.is_leader and replica.is_usable else ""
            return f"{collection}/{shard}/{replica.name} is {condition(replica)}{role}"
        case events.ShardsChanged(collection, _, shards):
            return f"{collection} has shards {', '.join(s.name for s in shards if s.is_active)}"
        case events.NodeJoined(node):
            return f"{node} joined"
        case events.NodeLeft(node):
            return f"{node} left"
        case events.CollectionAdded(collection):
            return f"{collection} was created"
        case events.CollectionRemoved(collection):
            return f"{collection} was deleted"
        case events.AliasChanged(alias, _, targets) if targets:
            return f"alias {alias} points to {', '.join(targets)}"
        case events.AliasChanged(alias):
            return f"alias {alias} was deleted"
        case events.ConnectionChanged(_, connection):
            return f"connection: {connection}"
        case events.StateUnreadable(path, reason):
            return f"{path} is unreadable: {reason}"
    return repr(event)


def condition(replica: Replica) -> str:
    """A killed node's replicas still call themselves active."""
    return str(replica.state) if replica.is_live else "on a lost node"
