"""The only importer of toktok."""

import toktok

from ullage_server.engine.messages.loose_json import well_formed


def count_tokens(text: str, encoding: str) -> int:
    if not text:
        return 0
    try:
        return int(toktok.batch_count([text], encoding, 1)[0])
    except UnicodeEncodeError:
        return count_tokens(well_formed(text), encoding)
