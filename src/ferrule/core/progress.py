"""What `progress=` accepts, and the bars that `progress=True` and the commands draw."""

from collections.abc import Callable

from ferrule.tables.wording import printable

Report = Callable[[str, int, int | None], None]  # stage, done, total
Progress = bool | Report


class Bars:
    """A bar for each stage, on standard error.

    A command gives the `place` where it runs. It shows only the latest stage, and leaves nothing.
    """

    def __init__(self, place: str | None = None) -> None:
        from rich import console, progress

        self._place = place
        self._tasks: dict[str, progress.TaskID] = {}
        self._display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            *([progress.TimeElapsedColumn()] if place else []),
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            transient=bool(place),
            redirect_stdout=False,  # The results may be going there.
        )

    def __call__(self, stage: str, done: int, total: int | None) -> None:
        if stage not in self._tasks:
            label = printable(f"{stage} on {self._place}") if self._place else stage
            self._tasks[stage] = self._display.add_task(label, total=total, visible=False)
        for name, task in self._tasks.items():
            self._display.update(task, visible=name == stage or not self._place)
        self._display.update(self._tasks[stage], completed=done, total=total)
        self._display.start()

    def close(self) -> None:
        if self._display.live.is_started:
            self._display.stop()


def silent(stage: str, done: int, total: int | None) -> None:
    pass
