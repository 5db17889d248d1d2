"""The only importer of toktok."""

import toktok


def well_formed(text: str) -> str:
    """Each lone surrogate becomes U+FFFD, as it does on its way to a provider."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def count_tokens(text: str, encoding: str) -> int:
    if not text:
        return 0
    try:
        return int(toktok.batch_count([text], encoding, 1)[0])
    except UnicodeEncodeError:
        return count_tokens(well_formed(text), encoding)
