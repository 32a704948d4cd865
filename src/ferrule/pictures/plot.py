"""The file that a map goes to."""

import importlib.util
import os
import warnings

from ferrule.errors import InputError, UnavailableError
from ferrule.pictures.scene import Scene
from ferrule.tables import Outputs
from ferrule.tables.notices import warn
from ferrule.tables.stores import locate
from ferrule.tables.writers.target import writing

IMAGES = (".png", ".svg", ".pdf")
PAGE = ".html"


def installed(library: str) -> bool:
    return importlib.util.find_spec(library) is not None


def require(library: str, purpose: str) -> None:
    if not installed(library):
        raise UnavailableError(f"{purpose} needs {library}: pip install 'ferrule[plot]'")


class Plot:
    """Checks all that can be checked before the work. It appears with the other `outputs`."""

    def __init__(
        self, path: str | os.PathLike[str], outputs: Outputs, formats: tuple[str, ...] = IMAGES
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"path is a {type(path).__name__}, but must be a path or a URL.")
        file = locate(path, "write")
        if file.suffix not in formats:
            raise InputError(
                f"Cannot draw {file.name}: the extension picks the format, and must be one of "
                f"{', '.join(formats)}."
            )
        self._suffix, self.is_page = file.suffix, file.suffix == PAGE
        require("plotly" if self.is_page else "matplotlib", f"Drawing {file.name}")
        self._target = outputs.target(file)

    def draw(self, scene: Scene) -> None:
        with writing(self._target.name):
            if self.is_page:
                from ferrule.pictures.page import page_of

                self._target.file.write(page_of(scene).encode())
            else:
                self._draw_image(scene)

    def _draw_image(self, scene: Scene) -> None:
        from ferrule.pictures.drawing import save_image

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")  # matplotlib warns once for each character.
            save_image(self._target.file, self._suffix[1:], scene)
        if self._suffix != ".svg" and any("missing from" in str(one.message) for one in caught):
            warn(
                f"no installed font has some characters of the labels in {self._target.name}, "
                "so they show as boxes; an .svg keeps them.",
                UserWarning,
            )
