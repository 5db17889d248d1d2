"""Which earlier call a history follows, and whether it goes on with that call's session."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ullage_server.engine.window.history import History

_KEYS_IN_A_QUERY = 400


class Found(NamedTuple):
    """A stored call at one of the history's points."""

    session_id: str
    name: str
    at: float
    replies: int
    is_exact: bool  # the history starts with all that the call had, unchanged
    is_tip: bool  # its session has not gone on from there


def keys_to_try(history: History) -> Iterator[dict[str, int]]:
    """Each key with its number of replies. Most calls repeat the last one or follow it, so those two come first."""
    points, last_words = history.points, history.last_words()
    ends = [len(points), *range(max(0, len(points) - 2), 0, -_KEYS_IN_A_QUERY), 0]
    for end, start in pairwise(ends):
        keys = {point.key: point.replies for point in points[start:end]}
        # Once the user has spoken again, the note may have left their earlier message.
        yield keys | {
            point.loose_key: point.replies for point in points[max(1, start) : end] if point.start < last_words
        }


def best_of(found: Sequence[Found], history: History) -> Found | None:
    """A session that was waiting for just this history comes before one that has only passed through it."""

    def rank(each: Found) -> tuple[bool, int, bool, bool, float]:
        is_waiting = each.is_tip and each.is_exact and each.replies >= history.replies - 1
        return is_waiting, each.replies, each.is_exact, each.is_tip, each.at

    return max(found, key=rank, default=None)


def goes_on(found: Found, history: History, *, is_answered: bool) -> bool:
    """False for a rewind or a branch. An agent may replace its last messages, but only until they are answered."""
    return found.is_tip and (found.is_exact or found.replies < history.replies or not is_answered)
