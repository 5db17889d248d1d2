"""Elements are built as a tree, so a string can only ever become text."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element


def tag(name: str, /, *children: Element | str | None, **attributes: object) -> Element:
    """`class_` gives `class`, and `aria_label` gives `aria-label`. None is left out."""
    element = Element(name, {key.rstrip("_").replace("_", "-"): str(value) for key, value in attributes.items()})
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + child
        elif child:
            element.text = (element.text or "") + child
    return element


def section(title: str, details: Iterable[str], *content: Element | None) -> Element:
    return tag("section", tag("h2", title, " ", tag("small", " · ".join(details))), *content)
