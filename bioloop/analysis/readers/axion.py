"""What sets an Axion spike list apart from a plain table: wells, settings and a footer."""

import re

import numpy as np
from numpy.typing import NDArray

from bioloop.analysis.readers.cells import HEAD_BYTES, Refuse

_LABEL = re.compile(r"([A-H]\d{1,2})_(\d\d)")
_CLOCK = rb"(?:(\d+)h)?(?:(\d+)m)?(?:([\d.]+)s)?"
_SECTION = re.compile(rb"Actual File Section Run\W+" + _CLOCK + b" to " + _CLOCK)


def without_footer(text: bytes) -> bytes:
    """Newer versions of the vendor's software end the list with a table of the wells."""
    footer = re.compile(rb'[\r\n]"?Well Information').search(text, max(0, len(text) - HEAD_BYTES))
    return text[: footer.start() + 1] if footer else text


def wells_and_electrodes(
    labels: list[str], electrodes: NDArray[np.int32], refuse: Refuse
) -> list[tuple[str, str]]:
    """D3_31 is well D3's electrode 31. Empty if the labels are of another kind."""
    matches = [_LABEL.fullmatch(label) for label in labels]
    places = [(match[1], match[2]) for match in matches if match]
    if len(places) <= len(labels) / 2:
        return []
    if None in matches:
        odd = matches.index(None)
        refuse(
            int(np.argmax(electrodes == odd)),
            f"{labels[odd]!r} is not a well and electrode like D3_31; is the file cut short?",
        )
    return places


def window_s(text: bytes, times_s: NDArray[np.float64]) -> tuple[tuple[float, float], list[str]]:
    """From zero, or a later start that the settings name, to the plate's last spike; and notes."""
    first_s, last_s = float(times_s.min()), float(times_s.max())
    start_s, notes = 0.0, []
    if section := _SECTION.search(text, 0, HEAD_BYTES):
        parts = np.array([float(part or 0) for part in section.groups()])
        named_start_s, named_end_s = parts.reshape(2, 3) @ (3600, 60, 1)
        if named_start_s <= first_s:
            start_s = float(named_start_s)
        if last_s - start_s < 0.9 * (named_end_s - named_start_s):
            notes.append(
                f"the settings say {named_end_s - named_start_s:g} s were recorded, but spikes end "
                f"after {last_s - start_s:.0f} s: the list may be cut short"
            )
    if first_s - start_s > 0.1 * (last_s - start_s):
        notes.append(f"the first spike comes at {first_s:g} s, but rates count from {start_s:g} s")
    return (start_s, last_s), notes
