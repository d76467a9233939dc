"""Progress reporting for long operations, on standard error."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

from rich.console import Console
from rich.live import Live
from rich.progress import Progress
from rich.spinner import Spinner
from rich.text import Text

T = TypeVar("T")

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

# The minimum time between progress lines when standard error is not a terminal.
LOG_INTERVAL_SECONDS = 10
# With `redirect_stdout`, Rich would send the program's output to standard error while a display is active.
DISPLAY_OPTIONS: dict[str, Any] = {"console": console, "transient": True, "redirect_stdout": False}


def track_progress(steps: Iterable[T], label: str, total: int) -> Iterator[T]:
    """Yield `steps`, with a progress bar on a terminal and periodic log lines otherwise."""
    if console.is_terminal:
        with Progress(**DISPLAY_OPTIONS) as bar:
            yield from bar.track(steps, total, description=label)
        return
    with open_status(label) as show_status:
        for completed_count, step in enumerate(steps):
            show_status(f"{label}: {completed_count:,} of {total:,}")
            yield step


@contextmanager
def show_step(label: str) -> Iterator[None]:
    """Show a spinner during a step of unknown length, then print its duration if that exceeded 1 s."""
    start = time.monotonic()
    with open_status(label):
        yield
    if (seconds := time.monotonic() - start) > 1:
        console.print(f"{label}: {seconds:.0f} s")


@contextmanager
def open_status(label: str) -> Iterator[Callable[[str], None]]:
    """Yield a function that updates a spinner's text on a terminal, and prints rate-limited log lines otherwise."""
    last_log_time, spinner = time.monotonic(), Spinner("dots", Text(label), style="status.spinner")

    def show_status(text: str) -> None:
        nonlocal last_log_time
        if console.is_terminal:
            spinner.update(text=Text(text))
        elif time.monotonic() - last_log_time > LOG_INTERVAL_SECONDS:
            console.print(text)
            last_log_time = time.monotonic()

    # In a notebook, a spinner would warn that it needs widgets.
    with Live(spinner, refresh_per_second=12, **DISPLAY_OPTIONS) if console.is_terminal else nullcontext():
        yield show_status
