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
    "google-refresh-token": r"1(?<![A-Za-z0-9+/]1)//0[\w-]{40,200}",
    "webhook-signing-secret": r"whsec_[A-Za-z0-9+/=]{24,100}",
    "prefixed-api-key": r"sk-(?<![\w-]sk-)[\w-]{32,300}",
    "aws-secret-access-key": r"AKIA[A-Z0-9]{16}[:,; ]([A-Za-z0-9+/]{40})",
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
_NAME = re.compile(
    r"secret|token|pass(?:w(?:or)?d|phrase)?|pwd|key|credential|auth(?:orization)?|bearer|identified by|sig(?==)"
)
_KEY_KIND = re.compile(r"(?:api|access|secret|private|auth|account|signing|encryption|master|subscription|app)[ _-]?$")
_NOT_SECRET = re.compile(
    r"(?:page|next|prev|continuation|sync|csrf|xsrf|cancel|cancellation|resume"
    r"|public|publishable|publickey|cache|site|idempotency)[ _-]?$"
)
_NOT_A_KEY_BEFORE = re.compile(r"(?:(?:next|page|continuation)_?token|etag|nonce|hash|digest|cursor|id)\W{1,6}$", re.I)
_ASSIGNED = re.compile(
    r"(?:[ _-]?(?:base|value|prod|production|dev|staging|\d{1,2}))?[\"'`\]*]{0,3}"
    r"(?::[ ]?(?:str|string|&str)\b)?"  # a type
    r"(?P<sign>[ \t]{0,40}(?:=>|:=|[:=>]|,(?=\s?[\"']))|\s(?:is|was):?|\n[ ]{0,20}value:|)"
    r"(?P<gap>(?<=:)\n|[ \t]{0,40})(?:[bf]?(?P<quote>[\"'`])|[(<*]{1,2})?"
    r"(?P<scheme>(?:bearer|basic|token|bot|apikey)[ ])?(?=\S{8})",
    re.ASCII | re.IGNORECASE,
)
_QUOTED = re.compile(r"""(?:(?!["'`])[!-~]){8,2000}+(?=["'`]|$)""")
_IN_AN_ENV_FILE = re.compile(r"""(?:(?!["'`])[!-~]){8,2000}+""")
_BARE = re.compile(r"[\w+/~.@#$%^&!*:-]{8,2000}+={0,2}", re.ASCII)
# Such as `req.body.pw1`, `10.0.0.1`, `4.8-2ubuntu2` and a contract's address.
_NO_CREDENTIAL = re.compile(
    r"\w{1,14}(?:\.\w{1,14}){2,}|\d+\.\d+[\w.+:~-]*|0x[0-9a-fA-F]{40}|[a-z]+://.*|.*\\x[0-9a-f]{2}.*|.*\$\(.*\)"
)
_KEY_BODY = re.compile(
    r"PRIVATE KEY(?: BLOCK)?-----\s{1,20}(?:[\w-]{1,20}: [^\n]{0,80}\s{1,20}){0,3}((?:[A-Za-z0-9+/=]{16,}+\s{0,20}+)++)"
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
        and in_words < (0.45 if not has_digit else 0.66 if letters > 20 else 0.55) * letters
        and separators <= 1.5 + len(value) / 8
    )


def scan(text: str) -> Iterator[Span]:
    for rule, pattern in _SHAPES.items():
        for found in pattern.finditer(text):
            is_real = not is_stand_in(found[0]) if rule == "aws-access-key-id" else looks_random(found[0][-32:])
            if is_real:
                yield Span(rule, *found.span(found.lastindex or 0))
    yield from (
        Span("private-key", body.start(1), body.start(1) + len(body[1].rstrip()))
        for body in _KEY_BODY.finditer(text)
        if looks_random(body[1][:64])
    )
    yield from named_values(text)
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
            and not _NOT_A_KEY_BEFORE.search(before)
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


def named_values(text: str) -> Iterator[Span]:
    # "İ" alone changes length in lower case.
    lower, end = text.replace("İ", "I").lower(), 0
    for name in _NAME.finditer(lower):
        found = _ASSIGNED.match(text, name.end()) if name.start() >= end else None
        if found is None or not (found["sign"] or found["gap"]):
            continue
        before, word = lower[max(0, name.start() - 16) : name.start()], name[0]
        is_env = found["sign"] == "=" and not found["gap"] and text[name.start() : name.end()].isupper()
        is_part_of_a_word = word in ("pass", "pwd", "auth", "sig") and before[-1:].isalpha()
        is_any_key = word == "key" and not _KEY_KIND.search(before) and not (is_env and before.endswith("_"))
        if is_part_of_a_word or is_any_key or (word in ("token", "key") and _NOT_SECRET.search(before)):
            continue
        whole = _QUOTED if found["quote"] else _IN_AN_ENV_FILE if is_env else None
        literal = whole.match(text, found.end()) if whole else None
        if (taken := literal or _BARE.match(text, found.end())) is None:
            continue
        value, end = (
            taken[0] if literal and found["quote"] else taken[0].rstrip(".*:,;"),
            taken.end() if len(taken[0]) > 100 else 0,
        )
        is_code = not literal and text.startswith(("(", "["), taken.end())
        scheme = (found["scheme"] or "").lower() or ("bearer " if word == "bearer" else "")
        if not is_code and _is_credential(value, word, scheme, is_literal=bool(literal and found["sign"])):
            rule = "authorization-header" if scheme or word == "authorization" else "named-secret"
            yield Span(rule, taken.start(), taken.start() + len(value))


def _is_credential(value: str, word: str, scheme: str, *, is_literal: bool) -> bool:
    if scheme == "basic " or (word == "auth" and _decoded(value)):
        return not is_weak_password((_decoded(value) or "").partition(":")[2])
    if _UUID.fullmatch(value):
        return (bool(scheme) or word == "key") and not is_stand_in(value)
    if _NO_CREDENTIAL.fullmatch(value) or is_stand_in(value):
        return False
    if word.startswith(("pass", "pwd", "identified")):
        # People choose passwords, so a written-out one need only be unlike a name.
        kinds = sum(any(map(test, value)) for test in (str.islower, str.isupper, str.isdigit))
        is_chosen = is_literal and kinds == 3 and not is_weak_password(value) and "/" not in value
        return is_chosen or (looks_random(value) and not value.replace("_", "").isalpha())
    return len(value) >= 16 and looks_random(value)
