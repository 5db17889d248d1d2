"""Numbers, as people read them."""

import math


def tokens(count: int) -> str:
    """999, 1.0k, 45.2k, 1.0M. The unit is chosen after rounding, so that there is no 1000.0k."""
    if abs(count) < 1000:
        return str(count)
    if count < 0:
        return "-" + tokens(-count)
    tenths, unit = _tenths(count / 1000), "k"
    if tenths >= 10_000:
        tenths, unit = _tenths(count / 1_000_000), "M"
    return f"{tenths // 10}.{tenths % 10}{unit}"


def _tenths(value: float) -> int:
    """Halves go up, judged on the float's exact value."""
    numerator, denominator = value.as_integer_ratio()
    return (20 * numerator + denominator) // (2 * denominator)


def percent(value: float) -> str:
    return f"{value:.1f}%"


def share(part: int, whole: int) -> str:
    """Rounded as the server rounds `usagePercent`, so that the two agree."""
    return percent(math.floor(part / whole * 100 * 10 + 0.5) / 10 if whole > 0 else 0)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dollars(amount: float | None) -> str:
    """An amount too small to show is not shown as nothing."""
    if amount is None:
        return "unknown"
    return "<$0.01" if 0 < amount < 0.005 else f"${amount:,.2f}"


def duration(seconds: int) -> str:
    return f"{seconds / 3600:.1f} h" if seconds >= 3600 else f"{round(seconds / 60)} min"
