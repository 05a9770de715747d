"""A job's phases on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TextColumn


@contextmanager
def phase_display() -> Iterator[Callable[[str, int, int | None], None]]:
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), TextColumn("{task.fields[count]}")
    is_piped = not console.is_terminal
    with Progress(*columns, console=console, redirect_stdout=False, disable=is_piped) as bar:

        def show(phase: str, done: int, total: int | None) -> None:
            if not bar.tasks or bar.tasks[-1].description != phase:
                bar.add_task(phase, total=total, count="")
                if is_piped:
                    console.out(f"{phase}, {total:,} in all" if total else phase, highlight=False)
            rate = done / max(bar.tasks[-1].elapsed or 0, 0.001)
            count = f"{done:,}, {rate:,.0f} a second" if done else ""
            bar.update(bar.task_ids[-1], completed=done, total=total, count=count)

        yield show
