"""The size of the prompt at each model call, as SVG. Places are percentages, so it stretches and its text does not."""

from collections.abc import Iterator, Sequence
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
    plot = _Plot(max(*sizes, limit if shows_limit else 0), len(sizes))

    def parts() -> Iterator[Element]:
        yield from plot.grid()
        yield plot.curve(sizes, "sizes")
        if shows_limit:
            yield from plot.limit(limit, "limit")
        for index in marked:
            place = f"{max(index - 0.5, 0) * plot.pitch:.2f}%"
            yield tag("line", x1=place, x2=place, y1=0, y2="100%", class_="compaction")
            yield tag("text", "↓", x=place, y=-5, text_anchor="middle", class_="compaction")
        yield from plot.ends(f"now, after {counted(len(calls), 'call')}")
        for index, (name, size) in enumerate(zip(names, sizes, strict=True)):
            yield plot.tip(index, f"{name}: {size:,} tokens" + (", after a compaction" if index in marked else ""))

    summary = f"From {tokens(sizes[0])} to {tokens(sizes[-1])} tokens, with {counted(len(marked), 'compaction')}"
    return tag("figure", tag("svg", *parts(), role="img", aria_label=summary))


def replay_chart(replay: Row) -> Element:
    calls, budget = replay["timeline"], replay["budget"]
    original, fitted = ([call[key] for call in calls] for key in ("originalTokens", "fittedTokens"))
    shows_budget = budget is not None and budget <= 2 * max(original)
    plot = _Plot(max(*original, *fitted, budget if shows_budget else 0), len(calls))
    parts = [*plot.grid(), plot.curve(original, "original"), plot.curve(fitted, "fitted")]
    parts += [*(plot.limit(budget, "budget") if shows_budget else ()), *plot.ends(f"call {len(calls):,}")]
    for index, (before, after) in enumerate(zip(original, fitted, strict=True)):
        parts.append(plot.tip(index, f"Call {index + 1}: {before:,} tokens as it was, {after:,} with ullage"))
    summary = f"The prompt peaks at {tokens(max(original))} tokens as it was, and at {tokens(max(fitted))} with ullage"
    return tag("figure", tag("svg", *parts, role="img", aria_label=summary))


class _Plot:
    """The scales of a chart of evenly spaced points, and the parts that are drawn to them."""

    def __init__(self, highest: int, points: int) -> None:
        self._step = _grid_step(max(highest, 1))
        self._top = (max(highest, 1) // self._step + 1) * self._step
        self.pitch = 100 / max(points - 1, 1)

    def grid(self) -> Iterator[Element]:
        for size in range(0, self._top + 1, self._step):
            yield self._rule(size, "grid")
            yield tag("text", tokens(size), x=-8, y=f"{self._height(size)}%", dy=4, text_anchor="end")

    def curve(self, sizes: Sequence[int], kind: str) -> Element:
        drawn = sizes if len(sizes) > 1 else [*sizes, *sizes]  # one point alone would draw nothing
        points = " ".join(f"{index * self.pitch:.2f},{self._height(size)}" for index, size in enumerate(drawn))
        area, line = tag("polygon", points=f"0,100 {points} 100,100"), tag("polyline", points=points)
        return tag("svg", area, line, viewBox="0 0 100 100", preserveAspectRatio="none", class_=kind)

    def limit(self, size: int, name: str) -> Iterator[Element]:
        yield self._rule(size, "limit")
        yield tag("text", f"{name} {tokens(size)}", x=4, y=f"{self._height(size)}%", dy=-5)

    def ends(self, last: str) -> Iterator[Element]:
        yield tag("text", "call 1", x=0, y="100%", dy=18)
        yield tag("text", last, x="100%", y="100%", dy=18, text_anchor="end")

    def tip(self, index: int, text: str) -> Element:
        left, right = max((index - 0.5) * self.pitch, 0), min((index + 0.5) * self.pitch, 100)
        return tag("rect", tag("title", text), x=f"{left:.2f}%", width=f"{right - left:.2f}%", height="100%")

    def _height(self, size: int) -> float:
        return round(100 - 100 * size / self._top, 2)

    def _rule(self, size: int, kind: str) -> Element:
        place = f"{self._height(size)}%"
        return tag("line", x1=0, x2="100%", y1=place, y2=place, class_=kind)


def _grid_step(highest: int) -> int:
    steps = (digit * 10**power for power in range(len(str(highest)) + 1) for digit in (1, 2, 5))
    return int(next(step for step in steps if highest < step * _MOST_GRID_STEPS))
