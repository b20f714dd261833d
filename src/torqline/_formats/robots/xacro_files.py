"""xacro to a draft, through the `xacro` package but without ROS. Expanding a file runs its code."""

import importlib.util
import io
import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from xml.dom import expatbuilder

from torqline._base.errors import TorqlineError, located, unknown_name
from torqline._base.options import option
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.markup import MAX_ELEMENTS, Element, parse_xml, tidied
from torqline._formats.robots.packages import find_package, package_option
from torqline._formats.robots.sources import check_regular, missing_extra, read_text
from torqline._formats.robots.urdf import URDF_TAGS, read_urdf

# `$(find NAME)` gives a path below this when the package is missing. That is harmless in a mesh's name.
_NOWHERE = "/missing-package/"
_MISSING_PACKAGE = re.compile(rf"{_NOWHERE}([^/\s'\"]+)")
_HARMLESS = re.compile(
    "is deprecated|redefining global symbol|inconsistent namespace|must not contain prefix"
)
_ROOT_ATTRIBUTES = "torqline_root_attributes"

# A step is an element that is visited or copied. Steps are granted for what the files hold and for each joint that
# they make, so a real robot never runs out, and a macro that doubles without end does so within seconds.
_FREE_STEPS, _STEPS_A_JOINT, _STEPS_AN_INCLUDE = 40_000, 300, 10
_LARGEST_VALUE = 1_000_000  # bytes


def read_xacro(
    path: Path, text: str, default_name: str, packages: Mapping[str, Path], arguments: Mapping[str, object]
) -> Draft:
    for name, folder in packages.items():
        if not os.path.isdir(folder):
            raise TorqlineError(f"package {name!r}: {folder} is not a folder. Give the package's own folder.")
    expansion = _Expansion(path, packages, arguments)
    root = expansion.run(text)
    if root.tag != "robot":
        raise TorqlineError(
            f"the root element is <{root.tag}>. Only xacro that gives URDF (<robot>) is read."
        )
    if not root.all("link"):
        raise TorqlineError(
            "it expands to no <link>, so it may only define macros. Give the file that calls them, "
            "whose name usually ends in .urdf.xacro."
        )
    draft = read_urdf(root, default_name)
    draft.markup = path, root, packages
    draft.doubts[:0] = [*expansion.doubts, *_unprefixed(root, expansion.macros)]
    return draft


def _unprefixed(root: Element, macros: set[str]) -> list[str]:
    """Old files call macros without the prefix, and today's xacro copies such calls through."""
    words = (macros - URDF_TAGS) | {"include", "if", "unless", "insert_block", "macro"}
    holders = (x for x in root.descendants() if x.tag in ("robot", "link", "joint", "inertial"))
    calls = {child.tag: child for holder in holders for child in holder.children if child.tag in words}
    return [
        f"{call.place}: <{tag}> is not expanded, so what it adds is missing. Write <xacro:{tag}>."
        for tag, call in calls.items()
    ]


class _Arguments(dict[str, str]):
    """The values of the arguments, and every name that the files ask for."""

    def __init__(self, given: Mapping[str, object]) -> None:
        super().__init__({key: str(x).lower() if isinstance(x, bool) else str(x) for key, x in given.items()})
        self.asked: dict[str, None] = {}

    def __contains__(self, name: object) -> bool:
        self.asked[str(name)] = None
        return super().__contains__(name)

    def __getitem__(self, name: str) -> str:
        if name not in self:
            raise TorqlineError(
                f"the argument {name!r} has no value. Give it with {option('arguments', {name: 'VALUE'})}."
            )
        return super().__getitem__(name)


class _Source:
    """Where a DOM node was written. minidom calls `handle` when a macro copies the node."""

    def __init__(self, element: Element, spend: Callable[[int], None]) -> None:
        self.element, self.spend = element, spend

    def handle(self, _operation: int, key: str, _data: object, _original: object, copy: Any) -> None:
        self.spend(1)
        copy.setUserData(key, self, self)

    @staticmethod
    def of(node: Any) -> Element:
        element: Element = node.getUserData("source").element
        return element


class _Expansion:
    """One run of xacro, on a copy of that module: it keeps its state in globals and has no hooks."""

    def __init__(self, path: Path, packages: Mapping[str, Path], arguments: Mapping[str, object]) -> None:
        self.path, self.packages = Path(os.path.abspath(path)), packages
        self.given, self.arguments = list(arguments), _Arguments(arguments)
        self.doubts: dict[str, None] = {}
        self.macros: set[str] = set()
        self.found: dict[tuple[str, str], Path | None] = {}
        self.current, self.visits, self.steps = Element("", {}, 1), 0, _FREE_STEPS
        self.texts: set[str] = set()
        self.joints: set[str] = set()

        spec = importlib.util.find_spec("xacro")
        if spec is None or spec.loader is None:
            raise missing_extra("xacro", "xacro", "ros")
        xacro: Any = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(xacro)
        self.xacro, self.substitute = xacro, xacro.eval_extension
        xacro.eval_extension, xacro.parse = self.extension, self.include
        xacro.eval_text, xacro.open = self.bounded(xacro.eval_text), self.open
        xacro.check_attrs = self.visiting(xacro.check_attrs)
        xacro.handle_macro_call = self.visiting(xacro.handle_macro_call)
        xacro.warning, xacro.error = self.warning, self.error
        xacro.message, xacro.print_location = self.message, self.print_location
        xacro._global_symbols = xacro.create_global_symbols()  # noqa: SLF001

    def run(self, text: str) -> Element:
        document = self.document(text, "")
        # The root's attributes are expanded last, because they may use arguments that are declared inside it.
        root, late = document.documentElement, self.document(f"<{_ROOT_ATTRIBUTES}/>", "").documentElement
        for key, value in root.attributes.items():
            if "$" in value and ":" not in key:
                late.setAttribute(key, value)
                root.removeAttribute(key)
        _Source.of(late).line = _Source.of(root).line
        root.appendChild(late)
        self.xacro.init_stacks(str(self.path))
        try:
            self.xacro.process_doc(document, mappings=self.arguments)
        except Exception as error:  # the file is a program, and can raise anything
            raise self.current.error(self.explained(error)) from None
        for name in self.given:
            if name not in self.arguments.asked:
                raise TorqlineError(unknown_name("xacro argument", name, self.arguments.asked))
        expanded = _elements(root)
        expanded.attributes |= expanded.children.pop().attributes
        return expanded

    def explained(self, error: BaseException) -> str:
        causes = [error]
        while isinstance(inner := getattr(causes[-1], "exc", None), BaseException):
            causes.append(inner)
        text = " ".join(str(error).split())[:500].rstrip(".")
        if isinstance(causes[-1], TorqlineError):
            return str(causes[-1])
        if isinstance(causes[-1], RecursionError):
            return "macros or includes are nested too deeply. Look for one that calls itself without end."
        return _missing_package(text) or f"xacro failed: {text or type(error).__name__}. Check this element."

    def document(self, text: str, file: str) -> Any:
        """A DOM whose elements know their place. Our parser goes first, for its limits and messages."""
        elements = parse_xml(text).descendants()
        if text in self.texts:
            self.spend(_STEPS_AN_INCLUDE + len(elements) + len(text) // 1000)
        else:
            self.texts.add(text)
            self.steps += 2 * len(elements)
        document = expatbuilder.parseString(tidied(text), namespaces=False)
        for node, element in zip(document.getElementsByTagName("*"), elements, strict=True):
            element.file = file
            source = _Source(element, self.spend)
            node.setUserData("source", source, source)
            if element.tag == "xacro:arg":  # also one in a branch that is not taken
                self.arguments.asked[element.attributes.get("name", "")] = None
            elif element.tag == "xacro:macro":
                self.macros.add(element.attributes.get("name", ""))
        return document

    def include(self, _: None, filename: str) -> Any:
        if not os.path.exists(filename):
            # An optional include is skipped when it fails in this way.
            self.xacro.filestack.pop()
            if cause := _missing_package(filename):
                self.doubts[f"{self.current.place}: an include is skipped: {cause}"] = None
            raise self.xacro.XacroException(f"cannot include {filename}:", exc=OSError("no such file"))
        with located(f"included file {filename}"):
            return self.document(self.open(filename).read(), os.path.basename(filename))

    def open(self, filename: str, *_: object, **__: object) -> io.StringIO:
        """Also stands in for Python's `open`, with which xacro reads YAML."""
        if not os.path.exists(filename):
            raise FileNotFoundError(f"no such file: {filename}")
        check_regular(Path(filename))
        return io.StringIO(read_text(Path(filename)) if os.path.getsize(filename) else "")

    def extension(self, text: str) -> Any:
        """The value of `$(...)`."""
        file = self.xacro.filestack[-1]
        match text[2:-1].split():
            case ["find", name]:
                return str(self.package(name, file) or _NOWHERE + name)
            case ["dirname"]:
                return os.path.dirname(file)
            case ["arg", name]:
                return self.arguments[name]
        return self.substitute(text)

    def package(self, name: str, file: str) -> Path | None:
        if name in self.packages:
            return Path(os.path.abspath(self.packages[name]))
        if (name, file) not in self.found:
            self.found[name, file] = find_package(name, self.path) or find_package(name, Path(file))
        return self.found[name, file]

    def visiting(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps a function that xacro calls on each element, to know the place and to bound the work."""

        def visit(node: Any, *others: Any) -> Any:
            self.current, self.visits = _Source.of(node), self.visits + 1
            if self.visits > MAX_ELEMENTS:
                raise TorqlineError(f"the macros expand past the limit of {MAX_ELEMENTS:,} XML elements.")
            if node.tagName == "child" and (joint := node.parentNode.getAttribute("name")) not in self.joints:
                self.joints.add(joint)
                self.steps += _STEPS_A_JOINT
            self.spend(1)
            return function(node, *others)

        return visit

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise TorqlineError(
                f"the macros and includes expand past the limit of {_FREE_STEPS:,} steps and {_STEPS_A_JOINT} "
                "more for each joint. Look for one that calls or includes itself twice."
            )

    def bounded(self, evaluate: Callable[[str, Any], Any]) -> Callable[..., Any]:
        """Wraps the function that expands `${...}`, to stop values that double without end."""

        def expand(text: str, symbols: Any) -> Any:
            value = evaluate(text, symbols)
            if sys.getsizeof(value) > sys.getsizeof(text) + _LARGEST_VALUE:
                raise TorqlineError(
                    f"a value expands past the limit of {_LARGEST_VALUE:,} bytes. Look for one that keeps doubling."
                )
            return value

        return expand

    # xacro gives these four to the file by their names.
    def warning(self, *words: object, **_: object) -> None:
        text = " ".join(" ".join(map(str, words)).split())
        if not _HARMLESS.search(text):
            self.doubts[f"{self.current.place}: {_missing_package(text) or 'xacro warns: ' + text}"] = None

    def error(self, *words: object, **_: object) -> None:
        self.warning(*words)

    def message(self, *_: object, **__: object) -> None:
        """A file's own messages are not shown."""

    def print_location(self) -> None:
        """Our messages carry their own place."""


def _missing_package(text: str) -> str:
    if match := _MISSING_PACKAGE.search(text):
        return f"package {match[1]!r} is not found. Give its folder with {package_option(match[1])}."
    return ""


def _elements(root: Any) -> Element:
    holder = Element("", {}, 0)
    waiting = [(root, holder)]
    for node, parent in waiting:
        source = _Source.of(node)
        text = "".join(x.data for x in node.childNodes if x.nodeType == x.TEXT_NODE).strip()
        element = Element(node.tagName, dict(node.attributes.items()), source.line, [], text, source.file)
        parent.children.append(element)
        waiting += ((child, element) for child in node.childNodes if child.nodeType == child.ELEMENT_NODE)
    return holder.children[0]
