"""`--plot`: a map of the rows in two dimensions."""

import importlib.util
import warnings

from ferrule.cli.colors import Colors
from ferrule.cli.job import Job
from ferrule.cli.terminal import say
from ferrule.errors import InputError, UnavailableError
from ferrule.ops.common.arrays import HostArray
from ferrule.tables.stores import locate
from ferrule.tables.writers.target import Target, writing

_FORMATS = (".png", ".svg", ".pdf")


def axis_names(shares: HostArray) -> tuple[str, str]:
    """The axes of a map of principal components that explain these shares of the variance."""
    names = [f"PC{number} ({share:.1%} of the variance)" for number, share in enumerate(shares, 1)]
    return names[0], names[1] if names[1:] else ""


class Plot:
    def __init__(self, target: Target, extension: str) -> None:
        self._target, self._extension = target, extension

    def draw(
        self, points: HostArray, *, title: str, axes: tuple[str, str], colors: Colors | None = None
    ) -> None:
        """Draws the first two columns of `points`, without the rows that hold a NaN."""
        from ferrule.cli.drawing import save_map

        with warnings.catch_warnings(record=True) as caught, writing(self._target.name):
            warnings.simplefilter("always")
            save_map(self._target.file, self._extension[1:], points, title, axes, colors)
        # matplotlib warns once for each character.
        if any("missing from" in str(warning.message) for warning in caught):
            say("note: the plot's font lacks some characters of the labels; an .svg keeps them.")


def open_plot(job: Job, path: str | None) -> Plot | None:
    """Checks all that can be checked before the work. It appears with the other outputs."""
    if path is None:
        return None
    file = locate(path, "write")
    if file.suffix not in _FORMATS:
        raise InputError(
            f"Cannot draw {file.name}: the extension picks the format, and must be one of "
            f"{', '.join(_FORMATS)}."
        )
    if importlib.util.find_spec("matplotlib") is None:
        raise UnavailableError("--plot needs matplotlib: pip install 'ferrule[plot]'")
    job.claim(path)
    return Plot(job.outputs.target(file), file.suffix)
