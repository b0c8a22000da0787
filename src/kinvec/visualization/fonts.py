"""Font fallback selection, and sanitization of user text for display."""

import logging
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from kinvec.errors import InputError
from kinvec.text.characters import HAN_CHARACTER
from kinvec.typing import StrPath

_DEFAULT_FAMILY = "DejaVu Sans"  # bundled with Matplotlib
_PREFERRED_FAMILIES = (
    *("Noto Sans CJK SC", "Noto Sans SC", "Source Han Sans SC", "PingFang SC", "Microsoft YaHei"),
    *("Hiragino Sans GB", "Noto Sans CJK JP", "WenQuanYi Micro Hei", "WenQuanYi Zen Hei", "SimHei"),
)
_CHINESE_FONT_HINT = (
    "Install a Chinese font: `apt install fonts-noto-cjk` on Debian or Ubuntu, `dnf install "
    "google-noto-sans-cjk-fonts` on Fedora, or Noto Sans SC elsewhere"
)


def format_label(text: str, max_length: int = 45) -> str:
    """Return `text` on one line, truncated to `max_length`, with unprintable characters escaped."""
    label = "".join(map(_escape_character, text[:200]))
    return label if len(label) <= max_length else label[: max_length - 1] + "…"


def _escape_character(character: str) -> str:
    if character.isprintable():
        return character
    return " " if character.isspace() else ascii(character)[1:-1]


def select_font_families(texts: Iterable[str], font: StrPath | None = None) -> list[str]:
    """Return a font fallback list that starts with `font` and has the glyphs of `texts`.

    Logs a warning if no installed font has a glyph for some character.
    """
    font_families = (
        [_DEFAULT_FAMILY] if font is None else [_load_font_family(font), _DEFAULT_FAMILY]
    )
    missing_characters = {character for text in texts for character in text}
    for family in font_families:
        font_path = font_manager.findfont(font_manager.FontProperties(family=[family]))
        missing_characters -= _find_supported_characters(font_path, missing_characters)
    if not missing_characters:
        return font_families
    for font_entry in _iter_installed_fonts():
        if font_entry.name in font_families:
            continue
        if supported_characters := _find_supported_characters(font_entry.fname, missing_characters):
            font_families.append(font_entry.name)
            missing_characters -= supported_characters
            if not missing_characters:
                return font_families
    _warn_about_missing_glyphs(sorted(missing_characters))
    return font_families


def _warn_about_missing_glyphs(characters: list[str]) -> None:
    if any(map(HAN_CHARACTER.match, characters)):
        installation_hint = _CHINESE_FONT_HINT
    else:
        installation_hint = (
            f"Install a font that has {unicodedata.name(characters[0], 'these glyphs')}"
        )
    logging.getLogger("kinvec").warning(
        "No installed font has glyphs for %s label characters, such as %s, so they are rendered as "
        "boxes. %s; or pass a font file with `font`.",
        f"{len(characters):,}",
        "".join(characters[:5]),
        installation_hint,
    )


def _load_font_family(font: StrPath) -> str:
    """Return the family name of `font`, and register it with Matplotlib if it is a file."""
    if font in font_manager.fontManager.get_font_names():
        return str(font)
    try:
        font_manager.fontManager.addfont(Path(font))
        return str(FT2Font(str(font)).family_name)
    except (OSError, RuntimeError):
        raise InputError(
            f"`font` must be a font file or the name of an installed font; got {str(font)!r}."
        ) from None


def _find_supported_characters(font_path: str, characters: set[str]) -> set[str]:
    try:
        font_face = FT2Font(str(font_path))
    except (OSError, RuntimeError):  # the file was deleted after Matplotlib cached its path
        return set()
    return {character for character in characters if font_face.get_char_index(ord(character))}


def _iter_installed_fonts() -> Iterator[font_manager.FontEntry]:
    """Yield the installed non-italic fonts, preferred families first."""
    manager = font_manager.fontManager
    # Matplotlib's cache omits fonts that were installed after it was built.
    cached_paths = {font_entry.fname for font_entry in manager.ttflist}
    for font_path in set(font_manager.findSystemFonts()) - cached_paths:
        with suppress(OSError, RuntimeError):  # for example, a bitmap font
            manager.addfont(font_path)
    preference_ranks = {family: rank for rank, family in enumerate(_PREFERRED_FAMILIES)}
    font_entries = sorted(
        manager.ttflist,
        key=lambda entry: (preference_ranks.get(entry.name, len(preference_ranks)), entry.name),
    )
    for font_entry in font_entries:
        is_placeholder_font = "lastresort" in font_entry.name.replace(" ", "").lower()
        if font_entry.style == "normal" and not is_placeholder_font:
            yield font_entry
