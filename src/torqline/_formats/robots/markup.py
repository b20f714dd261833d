"""A lenient XML parser that keeps line numbers and limits its work. Prefixes need no declaration."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from xml.parsers import expat

from torqline._base.errors import TorqlineError

MAX_NESTING = 400
MAX_ELEMENTS = 500_000
MAX_ENTITIES = 100
MAX_ENTITY_CHARACTERS = 1_000_000

_ENTITY_FIX = "Write the values out, or use xacro properties."
_TOO_MANY_ENTITIES = (
    f"XML entity expansion passes the limit of {MAX_ENTITIES} entities or "
    f"{MAX_ENTITY_CHARACTERS:,} characters. {_ENTITY_FIX}"
)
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

    def error(self, message: str) -> TorqlineError:
        return TorqlineError(f"{self.place}: {message}")

    def all(self, tag: str) -> list[Element]:
        return [child for child in self.children if child.tag == tag]

    def descendants(self) -> list[Element]:
        """This element and all below it, in the order of the text."""
        found, waiting = [], [self]
        while waiting:
            found.append(waiting.pop())
            waiting += reversed(found[-1].children)
        return found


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
        raise TorqlineError(
            f"more than the limit of {MAX_ELEMENTS:,} XML elements and comments. Remove the visual ones."
        )
    if text.count("&") > MAX_ENTITY_CHARACTERS:
        raise TorqlineError(_TOO_MANY_ENTITIES)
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
            raise TorqlineError(
                f"line {error.lineno}: broken XML ({expat.ErrorString(error.code)}){where}. "
                "Check the quotes and closing tags there, and that the file is whole."
            ) from None
        return self.open[0].children[0]

    def refusal(self, message: str) -> TorqlineError:
        return TorqlineError(f"line {self.expat.CurrentLineNumber}: {message}")

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self.open) > MAX_NESTING:
            raise self.refusal(
                f"XML nesting passes the limit of {MAX_NESTING} levels. Look for unclosed tags."
            )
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
            raise self.refusal(f"XML entity {name!r} refers to a file or to other entities. {_ENTITY_FIX}")
        self.entities += 1
        self.entity_characters += len(value) * self.references[name]
        if self.entities > MAX_ENTITIES or self.entity_characters > MAX_ENTITY_CHARACTERS:
            raise self.refusal(_TOO_MANY_ENTITIES)

    def attribute_list(self, *_: object) -> None:
        raise self.refusal("<!ATTLIST> defaults are not read. Write the attributes out.")
