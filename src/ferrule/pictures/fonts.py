"""Fonts for text in any script."""

from matplotlib.font_manager import findfont, fontManager
from matplotlib.ft2font import FT2Font

_USUAL = "DejaVu Sans"  # It comes with matplotlib.


def families_for(text: str) -> list[str]:
    """The usual family, then installed ones for the characters that it lacks."""
    families = [_USUAL]
    missing = set(map(ord, text)) - FT2Font(findfont(_USUAL)).get_charmap().keys()
    upright = (font for font in fontManager.ttflist if (font.style, font.weight) == ("normal", 400))
    for font in sorted(upright, key=lambda font: ("Sans" not in font.name, font.name)):
        if not missing:
            break
        if font.name.startswith("Last Resort"):  # It has a box for every character.
            continue
        try:
            found = missing & FT2Font(font.fname).get_charmap().keys()
        except (OSError, RuntimeError):  # Removed since matplotlib listed it.
            continue
        if found:
            families.append(font.name)
            missing -= found
    return [*families, "sans-serif"]
