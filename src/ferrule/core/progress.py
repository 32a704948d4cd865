"""What `progress=` accepts, and the bars that `progress=True` draws."""

from collections.abc import Callable
from typing import Any

Report = Callable[[str, int, int | None], None]  # stage, done, total
Progress = bool | Report


class Bars:
    """One bar for each stage, on standard error."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import Progress as Display

        self._display = Display(console=Console(stderr=True), redirect_stdout=False)
        self._tasks: dict[str, Any] = {}

    def __call__(self, stage: str, done: int, total: int | None) -> None:
        if stage not in self._tasks:
            self._display.start()
            self._tasks[stage] = self._display.add_task(stage)
        self._display.update(self._tasks[stage], completed=done, total=total)

    def close(self) -> None:
        self._display.stop()


def silent(stage: str, done: int, total: int | None) -> None:
    pass
