"""The `solrroute` command."""

import sys

from solrroute._extras import needs_extra


def main() -> None:
    try:
        with needs_extra("cli"):
            from solrroute.cli.app import run
        run()
    except ModuleNotFoundError as error:
        sys.exit(str(error))
