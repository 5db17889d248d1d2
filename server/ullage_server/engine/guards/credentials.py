"""The kinds of credential that Kingfisher's rules pass over, and what tells a real value from a stand-in."""

import base64
import re
from collections.abc import Iterator

from ullage_server.engine.guards.spans import Span

_STAND_IN = re.compile(
    r"your|example|sample|placeholder|change.?me|dummy|redacted|replace.?(me|with)|insert|x{5}|\*{3}|\.{3}|0{8}"
    r"|abcdefg|1234567|\$\{|\{\{|^[<$%{]",
    re.IGNORECASE,
)
_WEAK_PASSWORD = re.compile(
    r"[a-z]{1,12}|(my|the|test)?[_-]?(pass(word|wd)?|pwd|secret|token|admin|user)[\d!]{0,4}", re.I
)
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_WORD = re.compile(r"[A-Z]?[a-z]{4,}|[A-Z]{4,}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_LONGEST_STAND_IN = 200  # a longer random text holds such words by chance

# Each starts with a literal or a rare character, and is bounded, so that scanning is fast and linear.
_BY_SHAPE = {
    "aws-access-key-id": r"A(?<![A-Za-z0-9+/]A)(?:KIA|SIA|BIA|CCA)[A-Z0-9]{16}(?![A-Za-z0-9+/])",
    "google-oauth-client-secret": r"GOCSPX-[\w-]{24,40}",
    "google-oauth-token": r"ya29\.[\w.-]{30,2000}[\w-]",
    "google-refresh-token": r"1//0[\w-]{40,200}",
    "webhook-signing-secret": r"whsec_[A-Za-z0-9+/=]{24,100}",
    "prefixed-api-key": r"sk-(?<![\w-]sk-)[\w-]{32,300}",
    "discord-webhook": r"/api/webhooks/\d{17,20}/([\w-]{60,80})",
}
_SHAPES = {rule: re.compile(pattern, re.ASCII) for rule, pattern in _BY_SHAPE.items()}
_LONG_RUN = re.compile(r"(?<![\w+/.:-])[\w+/.:-]{40,}+", re.ASCII)
_WITHIN_A_RUN = {
    "telegram-bot-token": re.compile(r"(?<!\d)\d{8,10}:A[\w-]{34}(?![\w-])", re.ASCII),
    "discord-bot-token": re.compile(r"(?<![\w-])[MNO][\w-]{23,27}\.[\w-]{6}\.[\w-]{27,38}(?![\w-])", re.ASCII),
}
_AWS_SECRET = re.compile(r"[A-Za-z0-9+/]{40}(?=[.:]?$)")
_BASE64_LINE = re.compile(r"[A-Za-z0-9+/]{36}")

# Searched for in lower case.
_NAME = re.compile(r"secret|token|passw(?:or)?d|passphrase|key|credential|authorization|bearer")
_KEY_KIND = re.compile(r"(?:api|access|secret|private|auth|account|signing|encryption|master|subscription|app)[ _-]?$")
_NOT_SECRET = re.compile(
    r"(?:page|next|prev|continuation|sync|csrf|xsrf|cancel|cancellation|resume|client|public|publishable)[ _-]?$"
)
_ASSIGNED = re.compile(
    r"""(?:[ _-]?(?:base|value))?["'`\]*]{0,3}(?:\s{0,3}(?:=>|:=|[:=]|,(?=\s?["']))|\s(?:is|was):?|)"""
    r"""[ \t]{0,9}(?:[bf]?["'`(<*]{1,2})?((?:bearer|basic|token|bot|apikey)[ ])?([\w+/~.@#$%^&!*-]{8,2000}+={0,2})""",
    re.ASCII | re.IGNORECASE,
)


def is_stand_in(value: str) -> bool:
    return len(value) <= _LONGEST_STAND_IN and (bool(_STAND_IN.search(value)) or len(set(value)) <= 4)


def is_weak_password(value: str) -> bool:
    """Such as manuals and tests use."""
    return len(value) < 6 or is_stand_in(value) or bool(_WEAK_PASSWORD.fullmatch(value))


def looks_random(value: str) -> bool:
    """Names and paths are made of words. Random text changes between cases and digits every few characters."""
    pieces = _PIECE.findall(value)
    if len(pieces) < 4 or is_stand_in(value) or _UUID.fullmatch(value) or len(set(value)) < min(10, len(value) / 2):
        return False
    letters, has_digit = sum(map(len, pieces)), any(piece.isdigit() for piece in pieces)
    if value.isalnum() and has_digit and (value.islower() or value.isupper()):
        return letters / len(pieces) < 5.5  # one case makes longer runs
    in_words = sum(map(len, _WORD.findall(value)))
    separators = sum(map(value.count, "_./-"))
    return (
        letters / len(pieces) < 3.3
        and in_words < (0.66 if has_digit else 0.45) * letters
        and separators <= 2 + len(value) / 8
    )


def scan(text: str) -> Iterator[Span]:
    for rule, pattern in _SHAPES.items():
        for found in pattern.finditer(text):
            is_real = not is_stand_in(found[0]) if rule == "aws-access-key-id" else looks_random(found[0][-32:])
            if is_real:
                yield Span(rule, *found.span(found.lastindex or 0))
    yield from _named_values(text)
    for run in _LONG_RUN.finditer(text):
        if len(run[0]) <= 300:
            yield from _within_run(text, run)


def _within_run(text: str, run: re.Match[str]) -> Iterator[Span]:
    for rule, pattern in _WITHIN_A_RUN.items():
        if (found := pattern.search(text, *run.span())) and looks_random(found[0][-27:]):
            yield Span(rule, *found.span())
    # An AWS secret has no prefix: it is 40 characters of base64 that stand alone, and not a line of something longer.
    if (found := _AWS_SECRET.match(text, *run.span())) and not text.startswith("=", run.end()):
        value, before, after = found[0], text[max(0, run.start() - 60) : run.start()], text[run.end() : run.end() + 60]
        is_mixed = min(sum(map(test, value)) for test in (str.isupper, str.islower)) >= 8 and len(set(value)) >= 24
        if (
            is_mixed
            and looks_random(value)
            and not _BASE64_LINE.search(f"{before} {after}")
            and _decoded(value) is None
        ):
            yield Span("aws-secret-access-key", *found.span())


def _decoded(value: str) -> str | None:
    try:
        return base64.b64decode(value, validate=True).decode()
    except ValueError:
        return None


def _named_values(text: str) -> Iterator[Span]:
    # "İ" alone changes length in lower case.
    lower, end = text.replace("İ", "I").lower(), 0
    for name in _NAME.finditer(lower):
        if name.start() < end or (found := _ASSIGNED.match(text, name.end())) is None or found.start(2) == name.end():
            continue
        before, scheme = lower[max(0, name.start() - 16) : name.start()], (found[1] or "").lower()
        value, end = found[2].rstrip(".!*"), found.end() if len(found[2]) > 100 else 0
        is_code = text.startswith(("(", "["), found.end())
        if (
            is_code
            or (name[0] == "key" and not _KEY_KIND.search(before))
            or (name[0] == "token" and _NOT_SECRET.search(before))
        ):
            continue
        if scheme == "basic ":
            is_real = not is_weak_password((_decoded(value) or "").partition(":")[2])
        elif name[0].startswith("pass"):
            is_real = looks_random(value) and not value.replace("_", "").isalpha()
        else:
            is_real = len(value) >= 16 and looks_random(value)
        if is_real:
            rule = "authorization-header" if scheme or name[0] in ("authorization", "bearer") else "named-secret"
            yield Span(rule, found.start(2), found.start(2) + len(value))
