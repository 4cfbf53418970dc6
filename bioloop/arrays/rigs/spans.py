"""Stretches of time in which something was wrong."""

from collections import deque

_MOST = 4096


class Spans:
    def __init__(self) -> None:
        self._spans: deque[tuple[int, int, str]] = deque(maxlen=_MOST)

    def add(self, from_us: int, until_us: int, reason: str) -> None:
        self._spans.append((from_us, until_us, reason))

    def reason_in(self, from_us: int, until_us: int) -> str:
        """Empty if nothing was wrong. Windows must be asked about in order."""
        spans = self._spans
        while spans and spans[0][1] <= from_us:
            spans.popleft()
        return next((why for start, end, why in spans if start < until_us and end > from_us), "")
