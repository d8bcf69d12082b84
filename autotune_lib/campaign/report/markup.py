"""Builds HTML and SVG as element trees, so that a name is always escaped and never read as markup."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

Child = Element | str


def tag(name: str, /, *children: Child, **attributes: object) -> Element:
    """Makes an element. In an attribute's name, a trailing underscore is dropped and any other becomes a hyphen."""
    texts = {key: f"{value:.1f}" if isinstance(value, float) else str(value) for key, value in attributes.items()}
    element = Element(name, {key.rstrip("_").replace("_", "-"): text for key, text in texts.items()})
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + child
        else:
            element.text = (element.text or "") + child
    return element


def table(header: Sequence[str], rows: Iterable[Sequence[Child]]) -> Element:
    head = tag("tr", *(tag("th", name) for name in header))
    return tag(
        "div", tag("table", head, *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows)), class_="wide"
    )
