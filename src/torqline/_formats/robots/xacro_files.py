"""xacro to URDF or SDF, through the `xacro` package but without ROS. Expanding a file runs its code."""

import importlib.util
import io
import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from xml.dom import expatbuilder

from torqline._base.errors import Diagnostic, TorqlineError, located, unknown_name
from torqline._base.options import option
from torqline._formats.robots.markup import MAX_ELEMENTS, Element, parse_xml, tidied
from torqline._formats.robots.sources import (
    check_regular,
    find_package,
    missing_extra,
    package_option,
    read_text,
)
from torqline._formats.robots.urdf import URDF_TAGS

# `$(find NAME)` gives a path below this when the package is missing. That is harmless in a mesh's name.
_NOWHERE = "/missing-package/"
_MISSING_PACKAGE = re.compile(rf"{_NOWHERE}([^/\s'\"]+)")
_BENIGN = re.compile("is deprecated|redefining global symbol|inconsistent namespace|must not contain prefix")
_ROOT_ATTRIBUTES = "torqline_root_attributes"

# A step is an element that is visited or copied. Steps are granted for what the files hold and for each joint that
# they make, so a real robot never runs out, and a macro that doubles without end does so within seconds.
_FREE_STEPS, _STEPS_A_JOINT, _STEPS_AN_INCLUDE = 40_000, 300, 10
_LARGEST_VALUE = 1_000_000  # bytes


def expanded(
    path: Path, text: str, packages: Mapping[str, Path], arguments: Mapping[str, object]
) -> tuple[Element, list[Diagnostic]]:
    """The URDF or SDF that the file gives, and the doubts about it."""
    for name, folder in packages.items():
        if not os.path.isdir(folder):
            raise TorqlineError(f"package {name!r}: {folder} is not a folder.", code="missing-package")
    expansion = _Expansion(path, packages, arguments)
    root = expansion.run(text)
    if root.tag == "sdf":  # its reader doubts any tag that it does not know
        return root, list(dict.fromkeys(expansion.doubts))
    if root.tag != "robot":
        raise TorqlineError(
            f"the root element is <{root.tag}>. xacro must give URDF or SDF.", code="not-a-robot"
        )
    if not root.all("link"):
        fix = "Give the file that calls them, whose name usually ends in .urdf.xacro."
        raise TorqlineError("it gives no <link>, so it may only define macros.", code="no-links", fix=fix)
    # Old files call macros without the prefix, and today's xacro copies such calls through.
    words = (expansion.macros - URDF_TAGS) | {"include", "if", "unless", "insert_block", "macro"}
    holders = (x for x in root.descendants() if x.tag in ("robot", "link", "joint", "inertial"))
    for tag, call in {x.tag: x for holder in holders for x in holder.children if x.tag in words}.items():
        cause = f"<{tag}> is not expanded, so what it adds is missing."
        expansion.doubts.append(Diagnostic("unexpanded-xacro", cause, f"Write <xacro:{tag}>.", call.place))
    return root, list(dict.fromkeys(expansion.doubts))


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
            fix = f"Give it with {option('arguments', {name: 'VALUE'})}."
            raise TorqlineError(f"the argument {name!r} has no value.", code="missing-key", fix=fix)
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
        self.doubts: list[Diagnostic] = []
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
            raise _explained(error, self.current) from None
        for name in self.given:
            if name not in self.arguments.asked:
                raise TorqlineError(unknown_name("xacro argument", name, self.arguments.asked))
        robot = _elements(root)
        robot.attributes |= robot.children.pop().attributes
        return robot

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
                self.arguments.asked[element.get("name")] = None
            elif element.tag == "xacro:macro":
                self.macros.add(element.get("name"))
        return document

    def include(self, _: None, filename: str) -> Any:
        if not os.path.exists(filename):
            # An optional include is skipped when it fails in this way.
            self.xacro.filestack.pop()
            if cause := _missing_package(filename):
                self.doubts.append(cause.at(f"{self.current.place}: an include is skipped"))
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
                raise _runaway(f"{MAX_ELEMENTS:,} XML elements")
            if node.tagName == "child" and (joint := node.parentNode.getAttribute("name")) not in self.joints:
                self.joints.add(joint)
                self.steps += _STEPS_A_JOINT
            self.spend(1)
            return function(node, *others)

        return visit

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise _runaway(f"{_FREE_STEPS:,} steps and {_STEPS_A_JOINT} more for each joint")

    def bounded(self, evaluate: Callable[[str, Any], Any]) -> Callable[..., Any]:
        """Wraps the function that expands `${...}`, to stop values that double without end."""

        def expand(text: str, symbols: Any) -> Any:
            value = evaluate(text, symbols)
            if sys.getsizeof(value) > sys.getsizeof(text) + _LARGEST_VALUE:
                raise _runaway(f"{_LARGEST_VALUE:,} bytes in one value")
            return value

        return expand

    # xacro gives these four to the file by their names.
    def warning(self, *words: object, **_: object) -> None:
        text = " ".join(" ".join(map(str, words)).split())
        if not _BENIGN.search(text):
            doubt = _missing_package(text) or Diagnostic("xacro-warning", f"xacro warns: {text}")
            self.doubts.append(doubt.at(self.current.place))

    def error(self, *words: object, **_: object) -> None:
        self.warning(*words)

    def message(self, *_: object, **__: object) -> None:
        """A file's own messages are not shown."""

    def print_location(self) -> None:
        """Our messages carry their own place."""


def _runaway(limit: str) -> TorqlineError:
    fix = "Look for a macro, an include or a value that uses itself."
    return TorqlineError(f"the macros expand past the limit of {limit}.", code="too-large", fix=fix)


def _missing_package(text: str) -> Diagnostic | None:
    if match := _MISSING_PACKAGE.search(text):
        fix = f"Give its folder with {package_option(match[1])}."
        return Diagnostic("missing-package", f"package {match[1]!r} is not found.", fix)
    return None


def _explained(error: BaseException, element: Element) -> TorqlineError:
    text, name = " ".join(str(error).split())[:500].rstrip("."), type(error).__name__
    while isinstance(inner := getattr(error, "exc", None), BaseException):
        error = inner
    if isinstance(error, RecursionError):
        error = _runaway("Python's depth of calls")
    if isinstance(error, TorqlineError):
        return element.error(error.diagnostic)
    if missing := _missing_package(text):
        return element.error(missing.cause, missing.fix, missing.code)
    return element.error(f"xacro failed: {text or name}.", "Check this element.", "xacro-failed")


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
