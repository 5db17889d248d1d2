"""E-mail addresses, phone numbers, payment cards, IBANs and US social security numbers. Each candidate is validated."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from ullage_server.engine.guards.spans import Span

# Each pattern is bounded, and starts where a match must, so that scanning is linear.
_DOMAIN = re.compile(r"@(?:[^\W_][\w-]{0,62}\.){1,8}([^\W\d_]{2,24})(?![\w(@-]|\.\w|:[\w/~])")
_MAILBOX = re.compile(r"[\w.%+'-]{1,64}")
# Countries, and the common generic names. Any word would take in `x@w.weight` and `icon@2x.png`.
_TOP_LEVEL = re.compile(
    r"(?!js|ts|py|md)[a-z]{2}|com|org|net|edu|gov|mil|int|info|biz|name|pro|dev|app|xyz|online|site|tech|cloud|email|mail"
    r"|shop|store|blog|club|agency|studio|design|digital|media|network|systems|solutions|company|group|team|family|law"
    r"|health|bank|school|academy|university|travel|museum|coop|aero|asia|berlin|london|nyc|example|test|[^\x00-\x7f]+",
    re.IGNORECASE,
)
_NUMBER_RUN = re.compile(r"[\d+(](?<![\w.][\d+(])[\d ().-]{7,}+", re.ASCII)
_START, _END = r"(?<![\w./+-])", r"(?![\w/]|[.-]\d)"
_CARD = re.compile(
    _START + r"(?:[2-6]\d{12,18}|[2-6]\d{3}([ -])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5}))" + _END, re.ASCII
)
_ISSUER = re.compile(
    r"4\d{15}(\d{3})?|(5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3(0[0-5]|[68]\d)\d{11}|(6011|6[245]\d\d|35[2-8]\d)\d{12}(\d{3})?"
)
_SSN = re.compile(_START + r"\d{3}([ -]?)\d{2}\1\d{4}" + _END, re.ASCII)
_SSN_LABEL = re.compile(r"\bssn|social.security", re.IGNORECASE)
_INTERNATIONAL = re.compile(r"(?<![\w+])\+[1-9](?:[ .-]?\(?\d\)?){7,15}", re.ASCII)
_NATIONAL = re.compile(_START + r"(?:1[ -])?(?:\(\d{2,5}\) ?|\d{2,5}[ .-]?)\d{3,4}[ .-]?\d{3,4}" + _END, re.ASCII)
_PUNCTUATED = re.compile(r"\(\d+\) ?\d+[ -]\d+|(1-)?\d+-\d+-\d{4}|\d{3}\.\d{3}\.\d{4}|0\d+ \d+( \d+)?")
_PHONE_LABEL = re.compile(r"phone|\b(tel|call|mobile|cell|fax)", re.IGNORECASE)
_IBAN = re.compile(r"[A-Z](?<!\w[A-Z])[A-Z]\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?(?!\w)", re.ASCII)
_LABEL_DISTANCE = 30


def scan(text: str, regions: Sequence[str]) -> Iterator[Span]:
    """`regions` are the countries whose phone numbers count without a country code."""
    text = text.replace("\xa0", " ").replace("\u202f", " ")
    yield from _emails(text)
    yield from _ibans(text)
    for run in _NUMBER_RUN.finditer(text):
        start, end = run.start(), run.end() + 2  # what follows decides too
        yield from (
            Span("payment-card", *card.span()) for card in _CARD.finditer(text, start, end) if _is_card(card[0])
        )
        for found in _SSN.finditer(text, start, end):
            if (found[1] == "-" or _is_labelled(text, found, _SSN_LABEL)) and _is_ssn(found[0]):
                yield Span("us-ssn", *found.span())
        yield from _phones(text, start, end, regions)


def _is_labelled(text: str, found: re.Match[str], label: re.Pattern[str]) -> bool:
    return bool(label.search(text, max(0, found.start() - _LABEL_DISTANCE), found.start()))


def _emails(text: str) -> Iterator[Span]:
    for domain in _DOMAIN.finditer(text):
        before = text[max(0, domain.start() - 100) : domain.start()]
        backwards = _MAILBOX.match(before[::-1])
        mailbox = backwards[0][::-1].lstrip(".'+-") if backwards else ""
        is_in_address = "://" in before.rpartition(" ")[2] and not re.search(
            r"[=?\n\t,;\"]", before.rpartition("://")[2]
        )
        if mailbox not in ("", "git") and not is_in_address and _TOP_LEVEL.fullmatch(domain[1]):
            yield Span("email", domain.start() - len(mailbox), domain.end())


def _shorter_by_groups(candidate: str, least: int) -> Iterator[str]:
    """The pattern may have run on into a word or a number that follows."""
    while len(candidate) >= least:
        yield candidate
        candidate = candidate.rpartition(" ")[0]


def _ibans(text: str) -> Iterator[Span]:
    from stdnum import iban

    for found in _IBAN.finditer(text):
        if valid := next(filter(iban.is_valid, _shorter_by_groups(found[0], 15)), None):
            yield Span("iban", found.start(), found.start() + len(valid))


def _is_card(candidate: str) -> bool:
    from stdnum import luhn

    digits = candidate.replace(" ", "").replace("-", "")
    return bool(_ISSUER.fullmatch(digits) and luhn.is_valid(digits))


def _is_ssn(candidate: str) -> bool:
    from stdnum.us import ssn

    return bool(ssn.is_valid(candidate.replace(" ", "-")))


def _phones(text: str, start: int, end: int, regions: Sequence[str]) -> Iterator[Span]:
    for found in _INTERNATIONAL.finditer(text, start, end):
        is_decimal = re.fullmatch(r"\+\d+\.\d+", found[0]) or text[found.end() : found.end() + 1].isalnum()
        valid = (each for each in _shorter_by_groups(found[0].rstrip(")"), 9) if _is_phone(each, None))
        if not is_decimal and (number := next(valid, None)):
            yield Span("phone", found.start(), found.start() + len(number))
    for found in _NATIONAL.finditer(text, start, end):
        # Bare digits are far more often an id or a time.
        is_written_as_one = _PUNCTUATED.fullmatch(found[0]) or _is_labelled(text, found, _PHONE_LABEL)
        if is_written_as_one and any(_is_phone(found[0], region) for region in regions):
            yield Span("phone", *found.span())


@lru_cache(maxsize=256)
def _is_phone(candidate: str, region: str | None) -> bool:
    import phonenumbers

    try:
        return phonenumbers.is_valid_number(phonenumbers.parse(candidate, region))
    except phonenumbers.NumberParseException:
        return False
