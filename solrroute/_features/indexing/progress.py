"""The indexer's counts on standard error."""

from rich.console import Console
from rich.live import Live
from rich.text import Text

from solrroute._features.indexing.outcomes import Outcomes
from solrroute._net.clock import Clock


def progress_display(outcomes: Outcomes, clock: Clock) -> Live:
    started = clock.now()

    def line() -> Text:
        rate = outcomes.indexed / max(clock.now() - started, 0.001)
        return Text(
            f"{outcomes.indexed:,} indexed, {rate:,.0f} a second, {outcomes.failures:,} failed"
        )

    return Live(get_renderable=line, console=Console(stderr=True), redirect_stdout=False)
