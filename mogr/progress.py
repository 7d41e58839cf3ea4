"""Progress bars and notices. They go to standard error, which leaves standard output to results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_inside_a_bar = ContextVar("inside_a_bar", default=False)


@contextmanager
def progress_bar(task: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. A bar inside another, or for no work, is not shown."""
    columns = (
        TextColumn("{task.description:<34}", markup=False),
        BarColumn(24),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    with Progress(*columns, console=console, disable=_inside_a_bar.get() or not total) as progress, _one_level_in():
        bar = progress.add_task(task, total=total, completed=done)
        yield lambda amount: progress.advance(bar, amount)


@contextmanager
def _one_level_in() -> Iterator[None]:
    outside = _inside_a_bar.set(True)
    try:
        yield
    finally:
        _inside_a_bar.reset(outside)
