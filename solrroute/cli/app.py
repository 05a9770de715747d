"""Gathers the verbs, and turns errors into one plain message."""

import signal
import sys
from typing import Annotated

import typer

from solrroute import SolrRouteError, __version__
from solrroute.cli import (
    admin,
    compare,
    demo,
    doctor,
    export,
    index,
    on_call,
    queries,
    registry,
    sandbox,
    schema,
    status,
    watch,
)
from solrroute.cli.output import printable, say

app = typer.Typer(
    help=(
        "Look at, search, load and manage a SolrCloud cluster. Credentials come from "
        "SOLRROUTE_USER, SOLRROUTE_PASSWORD and the other variables in docs/command-line.md."
    ),
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        say(f"solrroute {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


for verb in (
    status.status,
    watch.watch,
    queries.route,
    queries.search,
    index.index,
    export.export,
    compare.diff,
    compare.sync,
    admin.create,
    admin.delete,
    admin.alias,
    admin.rebuild,
    admin.rollback,
    admin.configset,
    schema.schema,
    on_call.can_stop,
    on_call.wait,
    on_call.repair,
    on_call.drain,
    on_call.backup,
    on_call.restore,
    doctor.doctor,
    registry.register,
    registry.services,
    registry.config,
    sandbox.sandbox,
    demo.demo,
):
    app.command()(verb)


def run() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    try:
        app(prog_name="solrroute")
    except (SolrRouteError, ModuleNotFoundError, OSError, UnicodeError) as error:
        sys.exit(f"solrroute: {printable(error, keep_lines=True)}")
