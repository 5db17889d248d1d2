"""Brings a request within its provider's limits on images, documents and bytes. The oldest media goes first."""

import math
from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.formats.limits import MANY_IMAGES, MediaLimits
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.formats.rules import OVERSIZED_MEDIA, TOO_MUCH_MEDIA, Rule
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.drafted import DraftMessage
from ullage_server.engine.messages.loose_json import compact
from ullage_server.engine.messages.view import Document, Image, Media

# Each removal cools the cache, so a session removes this share of the limit at a time.
_BATCH = 0.3
_REASONS = {OVERSIZED_MEDIA: "too large for the provider", TOO_MUCH_MEDIA: "over the provider's limit for one request"}


class _Item(NamedTuple):
    drafted: DraftMessage
    media: Media
    can_go: bool


def repair(repairs: Repairs, draft: Draft) -> None:
    if not _items(draft):
        return
    limits = draft.format.media_limits(repairs.model)
    _remove(repairs, draft, OVERSIZED_MEDIA, [item for item in _items(draft) if _is_oversized(item.media, limits)])
    _remove(repairs, draft, TOO_MUCH_MEDIA, _over_in_messages(_items(draft), limits))
    _remove(repairs, draft, TOO_MUCH_MEDIA, _over_in_request(draft, limits))


def _items(draft: Draft) -> list[_Item]:
    return [
        _Item(drafted, media, media.block is not None and part.kind != "opaque")
        for drafted in draft.sent()
        for part in drafted.entry.view.parts
        for media in part.media
    ]


def _side(media: Media) -> int:
    return max(media.width, media.height) if isinstance(media, Image) else 0


def _is_oversized(media: Media, limits: MediaLimits) -> bool:
    most = limits.image_size if isinstance(media, Image) else limits.request_bytes
    return media.size > most or _side(media) > limits.side


def _over_in_messages(items: list[_Item], limits: MediaLimits) -> list[_Item]:
    over: list[_Item] = []
    for kind, most in ((Image, limits.images_in_a_message), (Document, limits.documents_in_a_message)):
        by_message: dict[DraftMessage, list[_Item]] = {}
        for item in (item for item in items if isinstance(item.media, kind)):
            by_message.setdefault(item.drafted, []).append(item)
        over += [item for own in by_message.values() if len(own) > most for item in own[: -int(most)]]
    return over


def _over_in_request(draft: Draft, limits: MediaLimits) -> list[_Item]:
    items = _items(draft)
    images = len([item for item in items if isinstance(item.media, Image)])
    large = len([item for item in items if _side(item.media) > limits.side_among_many])
    # Writing the request out takes time, and only media can bring it near the limit.
    is_near = 2 * sum(item.media.size for item in items) > limits.request_bytes
    size = len(compact(draft.request()).encode("ascii", "backslashreplace")) if is_near else 0

    if images <= (MANY_IMAGES if large else limits.images) and size <= limits.request_bytes:
        return []
    # Some room is left for the notices, and for the spaces that a client's JSON may have.
    most_images, most_bytes = MANY_IMAGES if large else limits.images, 0.98 * limits.request_bytes
    image_excess, byte_excess = images - most_images, size - most_bytes
    if draft.conversation.kind == "session":
        image_excess, byte_excess = _in_batches(image_excess, most_images), _in_batches(byte_excess, most_bytes)
    over = []
    for item in sorted((item for item in items if item.can_go), key=_order_of_removal(draft)):
        is_image = isinstance(item.media, Image)
        if (is_image and image_excess > 0) or (item.media.size and byte_excess > 0):
            over.append(item)
            byte_excess, image_excess = byte_excess - item.media.size, image_excess - (1 if is_image else 0)
            large -= 1 if _side(item.media) > limits.side_among_many else 0
            if not large and most_images != limits.images:  # the lower limit holds only beside a large image
                most_images, image_excess = limits.images, min(image_excess, images - len(over) - limits.images)
    return over


def _in_batches(excess: float, limit: float) -> float:
    """Rounded up, so that the same media goes on many calls in a row."""
    return math.ceil(excess / (_BATCH * limit)) * _BATCH * limit if excess > 0 else 0


def _order_of_removal(draft: Draft) -> Callable[[_Item], tuple[bool, bool]]:
    """Oldest first. But the task's media and pinned media outlast all except that which the model has yet to see."""
    sent = draft.sent()
    task = next((drafted for drafted in sent if drafted.entry.view.role == "user"), None)
    unseen = set(takewhile(lambda drafted: drafted.entry.view.role != "assistant", reversed(sent)))
    return lambda item: (item.drafted in unseen, item.drafted is task or item.drafted.is_pinned)


def _remove(repairs: Repairs, draft: Draft, rule: Rule, items: list[_Item]) -> None:
    by_message: dict[DraftMessage, list[Media]] = {}
    for item in (item for item in items if item.can_go):
        by_message.setdefault(item.drafted, []).append(item.media)
    for drafted, media in by_message.items():
        what = "an image" if all(isinstance(each, Image) for each in media) else "an attachment"
        notice = marks.cut(f"{what}, {_REASONS[rule]}", draft.handle(drafted.entry))
        repairs.flag(rule, drafted)
        repairs.replace(rule, drafted, draft.format.without_media(drafted.entry.message, media, notice))
