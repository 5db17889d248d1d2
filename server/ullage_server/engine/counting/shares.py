"""Rounding that adds up."""

import math
from collections.abc import Sequence


def allocate(total: int, weights: Sequence[int]) -> list[int]:
    """Split `total` in proportion, exactly. Spare units go to the largest remainders, the earlier first on ties."""
    whole = sum(weights)
    if whole <= 0:
        return [total if index == 0 else 0 for index in range(len(weights))]
    shares = [total * weight // whole for weight in weights]
    by_remainder = sorted(range(len(weights)), key=lambda index: -(total * weights[index] % whole))
    for index in by_remainder[: total - sum(shares)]:
        shares[index] += 1
    return shares


def percent(part: int, whole: int) -> int | float:
    """To one decimal with halves going up, which `round` does not do. Whole numbers have no `.0`, as in JavaScript."""
    tenths = math.floor(part / whole * 100 * 10 + 0.5)
    return tenths / 10 if tenths % 10 else tenths // 10
