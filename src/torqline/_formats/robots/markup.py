"""XML elements with their line numbers, and the values in them. The parser is lenient, and limits its work."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from xml.parsers import expat

from torqline._base.errors import BAD_INPUT, TorqlineError
from torqline._base.units import DECIMAL, LARGEST, shown

MAX_NESTING = 400
MAX_ELEMENTS = 500_000
MAX_ENTITIES = 100
MAX_ENTITY_CHARACTERS = 1_000_000
NUMBER = re.compile(rf"[-+]?(?:{DECIMAL}|inf|infinity)", re.IGNORECASE)
XACRO_FIX = "Give the .xacro file instead, or rename this one to end in .xacro so that it is expanded."

_ENTITY_FIX = "Write the values out, or use xacro properties."
_ENTITY_LIMITS = f"{MAX_ENTITIES} entities or {MAX_ENTITY_CHARACTERS:,} characters"
_TOO_MANY_ENTITIES = f"XML entity expansion passes the limit of {_ENTITY_LIMITS}. {_ENTITY_FIX}"
_DECLARATION = re.compile(r"\A\s*<\?xml\s[^>]*>")
_BARE_AMPERSAND = re.compile(r"&(?!#?[\w.:-]+;)")


@dataclass(slots=True)
class Element:
    tag: str
    attributes: dict[str, str]
    line: int
    children: list[Element] = field(default_factory=list)
    text: str = ""
    file: str = ""  # named only where it is not the file being loaded

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}" if self.file else f"line {self.line}"

    def error(self, cause: str, fix: str = "", code: str = BAD_INPUT) -> TorqlineError:
        return TorqlineError(cause, code=code, fix=fix, place=self.place)

    def unmodelled(self, cause: str, fix: str) -> TorqlineError:
        """It declares a force or a limit that Torqline cannot apply."""
        return self.error(cause, fix, "unmodelled")

    def all(self, *path: str) -> list[Element]:
        """Every element down this path of tags."""
        found = [self]
        for tag in path:
            found = [child for element in found for child in element.children if child.tag == tag]
        return found

    def part(self, *path: str) -> Element:
        """The first element down this path of tags, or else an empty one."""
        found = self
        for tag in path:
            found = next(iter(found.all(tag)), Element(tag, {}, found.line, file=found.file))
        return found

    def flattened(self) -> Element:
        """With its children's values as attributes: Gazebo's `<a>1</a>`, or Drake's `<a value="1"/>`."""
        return replace(self, attributes={x.tag: x.get("value", x.text) for x in reversed(self.children)})

    def get(self, key: str, default: str = "") -> str:
        return self.attributes.get(key, default)

    def required(self, key: str) -> str:
        if not self.get(key).strip():
            raise self.error(f"<{self.tag}> has no {key}.", f'Add {key}="...".', "missing-key")
        return self.get(key)

    def numbers(self, key: str, count: int, finite: bool = True) -> list[float]:
        """Empty if the attribute is."""
        words = (text := self.get(key)).split()
        if len(words) in (0, count) and all(map(NUMBER.fullmatch, words)):
            values = [float(word) for word in words]
            if not finite or all(abs(x) < LARGEST for x in values):
                return values
        what = f"<{self.tag}> {key}={shown(text)}"
        if "${" in text or "$(" in text:
            raise self.error(f"{what} is an xacro expression.", XACRO_FIX, "unexpanded-xacro")
        if "," in text:
            fix = "Write decimals with a point, and put spaces between numbers."
            raise self.error(f"{what} has a comma.", fix, "bad-number")
        wanted = "a finite number" if count == 1 else f"{count} finite numbers"
        raise self.error(f"{what} must be {wanted}, in SI units.", code="bad-number")

    def values(self, count: int) -> list[float]:
        """The numbers of its text."""
        return replace(self, attributes={"value": self.text}).numbers("value", count)

    def number(self, key: str, default: float = 0.0) -> float:
        return (self.numbers(key, 1) or [default])[0]

    def bound(self, key: str) -> float | None:
        """Exporters write infinity or the largest float for no limit."""
        return next((x for x in self.numbers(key, 1, finite=False) if abs(x) < LARGEST), None)

    def descendants(self) -> list[Element]:
        """This element and all below it, in the order of the text."""
        found, waiting = [], [self]
        while waiting:
            found.append(waiting.pop())
            waiting += reversed(found[-1].children)
        return found


def is_set(text: str) -> bool:
    """False for nothing, `false` and zeros."""
    return any(float(x) if NUMBER.fullmatch(x) else x.lower() not in ("false", "no") for x in text.split())


def tidied(text: str) -> str:
    """The text without its declaration and comments, whose faults ROS accepts. Lines keep their numbers."""
    pieces, position = [], 0
    while (start := text.find("<!--", position)) >= 0 and (end := text.find("-->", start + 4)) >= 0:
        pieces += [text[position:start], "\n" * text.count("\n", start, end)]
        position = end + 3
    text = _DECLARATION.sub(lambda match: "\n" * match[0].count("\n"), "".join(pieces) + text[position:])
    return _BARE_AMPERSAND.sub("&amp;", text)


def parse_xml(text: str) -> Element:
    """The root element."""
    # Counted in the bare text, so that the refusal comes at once.
    if text.count("<") - text.count("</") > MAX_ELEMENTS:
        cause = f"more than the limit of {MAX_ELEMENTS:,} XML elements and comments."
        raise TorqlineError(cause, code="too-large", fix="Remove the visual ones.")
    if text.count("&") > MAX_ENTITY_CHARACTERS:
        raise TorqlineError(_TOO_MANY_ENTITIES, code="too-large")
    return _Parser(tidied(text)).root()


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.open = [Element("", {}, 0)]
        self.entities = self.entity_characters = 0
        self.expat = expat.ParserCreate()
        self.expat.buffer_text = True
        self.expat.StartElementHandler = self.start
        self.expat.EndElementHandler = lambda tag: self.open.pop()
        self.expat.CharacterDataHandler = self.characters
        self.expat.EntityDeclHandler = self.entity
        self.expat.AttlistDeclHandler = self.attribute_list

    def root(self) -> Element:
        try:
            self.expat.Parse(self.text, True)
        except expat.ExpatError as error:
            inside = self.open[-1]
            where = f", inside the <{inside.tag}> of line {inside.line}" if inside.tag else ""
            cause = f"broken XML ({expat.ErrorString(error.code)}){where}."
            fix = "Check the quotes and closing tags there, and that the file is whole."
            raise TorqlineError(cause, code="bad-syntax", fix=fix, place=f"line {error.lineno}") from None
        return self.open[0].children[0]

    def refusal(self, message: str, code: str = "too-large") -> TorqlineError:
        return TorqlineError(message, code=code, place=f"line {self.expat.CurrentLineNumber}")

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self.open) > MAX_NESTING:
            raise self.refusal(f"XML nesting passes the limit of {MAX_NESTING} levels. Close the tags.")
        element = Element(tag, attributes, self.expat.CurrentLineNumber)
        self.open[-1].children.append(element)
        self.open.append(element)

    def characters(self, text: str) -> None:
        element = self.open[-1]
        if not element.text:  # only short, single values are ever read
            element.text = text.strip()

    @cached_property
    def references(self) -> Counter[str]:
        return Counter(re.findall(r"&([^\s&;]+);", self.text))

    def entity(self, name: str, is_parameter: bool, value: str | None, *_: object) -> None:
        if value is None or is_parameter or "&" in value:
            raise self.refusal(
                f"XML entity {name!r} refers to another or to a file. {_ENTITY_FIX}", "bad-syntax"
            )
        self.entities += 1
        self.entity_characters += len(value) * self.references[name]
        if self.entities > MAX_ENTITIES or self.entity_characters > MAX_ENTITY_CHARACTERS:
            raise self.refusal(_TOO_MANY_ENTITIES)

    def attribute_list(self, *_: object) -> None:
        raise self.refusal("<!ATTLIST> defaults are not read. Write the attributes out.", "bad-syntax")
