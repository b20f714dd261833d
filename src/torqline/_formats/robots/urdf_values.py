"""The names and numbers in a URDF element's attributes."""

import re
from dataclasses import replace

from torqline._base.units import DECIMAL, LARGEST, shown
from torqline._formats.robots.markup import Element

NUMBER = re.compile(rf"[-+]?(?:{DECIMAL}|inf|infinity)", re.IGNORECASE)
XACRO_FIX = "Give the .xacro file instead, or rename this one to end in .xacro so that it is expanded."


def attribute(element: Element, key: str) -> str:
    text = element.attributes.get(key, "")
    if not text.strip():
        raise element.error(f'<{element.tag}> has no {key}. Add {key}="...".')
    return text


def numbers(element: Element, key: str, count: int, bound: float | None = LARGEST) -> list[float] | None:
    text = element.attributes.get(key, "")
    words = text.split()
    if not words:
        return None
    if len(words) == count and all(map(NUMBER.fullmatch, words)):
        values = [float(word) for word in words]
        if bound is None or max(map(abs, values)) < bound:
            return values
    if "${" in text or "$(" in text:
        fix = f"is an xacro expression. {XACRO_FIX}"
    elif "," in text:
        fix = "has a comma. Write decimals with a point, and put spaces between numbers."
    else:
        fix = f"must be {'a finite number' if count == 1 else f'{count} finite numbers'}, in SI units."
    raise element.error(f"<{element.tag}> {key}={shown(text)} {fix}")


def number(element: Element, key: str, default: float = 0.0) -> float:
    return (numbers(element, key, 1) or [default])[0]


def bound(element: Element, key: str) -> float | None:
    """Exporters write infinity or the largest float for no limit."""
    found = numbers(element, key, 1, bound=None)
    return found[0] if found and abs(found[0]) < LARGEST else None


def is_set(text: str) -> bool:
    """False for nothing, `false` and zeros."""
    return any(float(x) if NUMBER.fullmatch(x) else x.lower() not in ("false", "no") for x in text.split())


def part(element: Element, *tags: str) -> Element:
    """The first element down this path of tags, or else an empty one."""
    for tag in tags:
        element = next(iter(element.all(tag)), Element(tag, {}, element.line, file=element.file))
    return element


def flattened(element: Element) -> Element:
    """The element with its children's values as attributes: Gazebo's `<a>1</a>`, or Drake's `<a value="1"/>`."""
    values = {x.tag: x.attributes.get("value", x.text) for x in reversed(element.children)}
    return replace(element, attributes=values)
