"""What a fit did, or would do."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from ullage_client.render.text import clean


def edit_lines(result: Mapping[str, Any]) -> Iterator[str]:
    for edit in result["edits"]:
        place = "" if edit["index"] is None else f"#{edit['index']}"
        detail = " ".join(filter(None, (edit["kind"], edit["rule"], edit["handle"])))
        yield f"{place:>6} {-edit['tokensSaved']:>+9,}  {detail}"


def fit_summary(result: Mapping[str, Any]) -> list[str]:
    margin = f", with a margin of {result['margin']:,}" if result["margin"] else ""
    size = f"{result['tokensAfter']:,} tokens of {result['budget']:,}{margin}"
    if result["changed"]:
        kinds = Counter(edit["kind"] for edit in result["edits"])
        lines = [
            f"{result['tokensBefore']:,} → {size}. Cached tokens lost: {result['cachedTokensLost']:,}.",
            f"Edits: {', '.join(f'{count} {kind}' for kind, count in kinds.most_common())}.",
        ]
    else:
        lines = [f"Unchanged: {size}."]
    headers = [f"Send the header {name}: {value}" for name, value in result["headers"].items()]
    return [clean(line) for line in (*lines, *headers, *result["notes"])]
