"""The size of the prompt at each model call, as SVG. Places are percentages, so it stretches and its text does not."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from ullage_client.render.figures import counted, tokens
from ullage_client.render.page import Row
from ullage_client.render.web.markup import tag

_MOST_GRID_STEPS = 5


def growth_chart(report: Row) -> Element:
    calls = report["timeline"]
    sizes = [call["promptTokens"] for call in calls] + [report["usedTokens"]]
    names = [f"Call {number}" for number in range(1, len(sizes))] + ["Now"]
    marked = [index for index, call in enumerate(calls) if call["compacted"]]
    if len(report["compactions"]) > len(marked) and sizes[-1] < sizes[-2]:  # No call has followed the last one yet.
        marked.append(len(calls))
    limit = (report["contextWindow"] or 0) - report["reserveTokens"]
    # A distant limit would flatten the curve.
    shows_limit = 0 < limit <= 2 * max(sizes)
    highest = max(*sizes, limit if shows_limit else 0, 1)
    step = _grid_step(highest)
    top, pitch = (highest // step + 1) * step, 100 / len(calls)

    def height(size: int) -> float:
        return round(100 - 100 * size / top, 2)

    def rule(size: int, kind: str) -> Element:
        return tag("line", x1=0, x2="100%", y1=f"{height(size)}%", y2=f"{height(size)}%", class_=kind)

    def parts() -> Iterator[Element]:
        for size in range(0, top + 1, step):
            yield rule(size, "grid")
            yield tag("text", tokens(size), x=-8, y=f"{height(size)}%", dy=4, text_anchor="end")
        points = " ".join(f"{index * pitch:.2f},{height(size)}" for index, size in enumerate(sizes))
        area, curve = tag("polygon", points=f"0,100 {points} 100,100"), tag("polyline", points=points)
        yield tag("svg", area, curve, viewBox="0 0 100 100", preserveAspectRatio="none")
        if shows_limit:
            yield rule(limit, "limit")
            yield tag("text", f"limit {tokens(limit)}", x=4, y=f"{height(limit)}%", dy=-5)
        for index in marked:
            place = f"{max(index - 0.5, 0) * pitch:.2f}%"
            yield tag("line", x1=place, x2=place, y1=0, y2="100%", class_="compaction")
            yield tag("text", "↓", x=place, y=-5, text_anchor="middle", class_="compaction")
        yield tag("text", "call 1", x=0, y="100%", dy=18)
        yield tag("text", f"now, after {counted(len(calls), 'call')}", x="100%", y="100%", dy=18, text_anchor="end")
        for index, (name, size) in enumerate(zip(names, sizes, strict=True)):
            left, right = max((index - 0.5) * pitch, 0), min((index + 0.5) * pitch, 100)
            tip = tag("title", f"{name}: {size:,} tokens" + (", after a compaction" if index in marked else ""))
            yield tag("rect", tip, x=f"{left:.2f}%", width=f"{right - left:.2f}%", height="100%")

    summary = f"From {tokens(sizes[0])} to {tokens(sizes[-1])} tokens, with {counted(len(marked), 'compaction')}"
    return tag("figure", tag("svg", *parts(), role="img", aria_label=summary))


def _grid_step(highest: int) -> int:
    steps = (digit * 10**power for power in range(len(str(highest)) + 1) for digit in (1, 2, 5))
    return int(next(step for step in steps if highest < step * _MOST_GRID_STEPS))
