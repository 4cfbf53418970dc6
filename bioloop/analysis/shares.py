"""How sure a share is, given the count that it rests on."""

from scipy import special

_TAIL = 0.025


def share_interval(count: int, total: int) -> tuple[float, float]:
    """Clopper and Pearson's 95% interval, which holds at none and at all."""
    low = special.betaincinv(count, total - count + 1, _TAIL) if count else 0
    high = special.betaincinv(count + 1, total - count, 1 - _TAIL) if count < total else 1
    return float(low), float(high)
