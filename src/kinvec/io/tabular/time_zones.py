"""Conversion of time zone abbreviations, such as EST, to UTC offsets."""

import polars as pl

from kinvec.errors import InputError

# Each zone's abbreviations, with their UTC offsets in minutes. Standard time is first.
_ZONES = (
    {"est": -300, "edt": -240},
    {"cst": -360, "cdt": -300},
    {"mst": -420, "mdt": -360},
    {"pst": -480, "pdt": -420},
    {"akst": -540, "akdt": -480},
    {"hst": -600},
    {"gmt": 0, "utc": 0, "bst": 60},
    {"wet": 0, "west": 60},
    {"cet": 60, "cest": 120},
    {"eet": 120, "eest": 180},
    {"msk": 180},
    {"ist": 330},
    {"hkt": 480, "sgt": 480, "awst": 480},
    {"jst": 540, "kst": 540},
    {"acst": 570, "acdt": 630},
    {"aest": 600, "aedt": 660},
    {"nzst": 720, "nzdt": 780},
)
_OFFSETS_BY_ZONE = {name: offset for zone in _ZONES for name, offset in zone.items()}
# The meanings of each ambiguous abbreviation, and the abbreviation that disambiguates it, if any.
_AMBIGUOUS_ZONES = {
    "cst": ("China or US Central time", "cdt"),
    "ist": ("India, Irish or Israel time", None),
    "bst": ("British or Bangladesh time", "gmt"),
}
_ABBREVIATION_PATTERN = rf" ({'|'.join(_OFFSETS_BY_ZONE)})$"
_AFTER_OFFSET_PATTERN = r"(:[0-9.,]+ ?[-+][0-9]{2}:?[0-9]{2}) [a-z]{3,4}$"


def replace_zone_abbreviations(timestamp_text: pl.Series) -> pl.Series:
    """Return the lowercase timestamps `timestamp_text` with a trailing abbreviation replaced by an
    offset.

    A column in one zone stays in that zone's standard time, so it needs no unambiguous name. With
    several zones, raise InputError for an ambiguous abbreviation.
    """
    if not timestamp_text.str.contains(r" [a-z]{3,4}$").any():
        return timestamp_text
    timestamp_text = timestamp_text.str.replace(_AFTER_OFFSET_PATTERN, "${1}")
    abbreviations = timestamp_text.str.extract(_ABBREVIATION_PATTERN)
    zone_names = set(abbreviations.drop_nulls().unique())
    zone = next((zone for zone in _ZONES if zone_names <= zone.keys()), None)
    if zone is None:
        _reject_ambiguous_names(zone_names)
    base_offset = next(iter(zone.values())) if zone else 0
    offset_suffixes = {
        name: _format_offset(_OFFSETS_BY_ZONE[name] - base_offset) for name in _OFFSETS_BY_ZONE
    }
    offsets = abbreviations.replace_strict(offset_suffixes, default="", return_dtype=pl.String)
    return timestamp_text.str.replace(_ABBREVIATION_PATTERN, "") + offsets


def _reject_ambiguous_names(zone_names: set[str]) -> None:
    for name, (meanings, disambiguating_name) in _AMBIGUOUS_ZONES.items():
        if name in zone_names and disambiguating_name not in zone_names:
            raise InputError(
                f"The times are in the zones {', '.join(sorted(zone_names)).upper()}, and "
                f"{name.upper()} is ambiguous: it may be {meanings}. Export them with UTC offsets, "
                "such as +08:00, or pass another column as `time`."
            )


def _format_offset(offset_minutes: int) -> str:
    hours, minutes = divmod(abs(offset_minutes), 60)
    return f" {'-' if offset_minutes < 0 else '+'}{hours:02}:{minutes:02}"
