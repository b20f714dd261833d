"""Opens what earlier releases pickled: classes that have moved since, or that have other fields now."""

import copyreg
import json
import math
import os
import pickle
from dataclasses import MISSING, fields
from functools import cache
from importlib import import_module
from typing import Any, BinaryIO

import numpy as np

from torqline._base.errors import Diagnostic, TorqlineError, TorqlineWarning, located
from torqline._base.files import PathLike
from torqline._base.pickles import _unpickle

# Release 0.1.0 pickled classes by the module that held them then. These moved, with all below them.
_JOBS = ("export", "identification", "sensing", "simulation", "sizing", "space")
_MOVED = {
    **{f"_{job}": f"_jobs.{job}" for job in _JOBS},
    "_measurements": "_jobs.measurements",
    "_verification": "_jobs.verification.verify",
    "_errors": "_base.errors",
    "_geometry": "_model.geometry",
    "_drives": "_model.drives",
    "_trajectory": "_motion",
}
# These became packages.
_SPLIT = {"_model": "_model.model", "_sensing": "_jobs.sensing.sense"}
_RECONSTRUCTOR = vars(copyreg)["_reconstructor"]
_RESULTS = "torqline._robot.results"
_TERMS = ("TorqueTerms", "SprungTerms")  # up to 0.2.0 each had five items, and `external` held the springs


def unpickle(file: PathLike | BinaryIO) -> Any:
    """What a pickle holds, whichever release of Torqline wrote it. Ours may be nested in your own containers.

    A pickle is code: opening one can run anything. Open only those that you trust.

    Args:
        file: a path, or a file that is open for reading bytes. That is left at the end of the pickle.

    Raises `TorqlineError` for a file that cannot be read, is no whole pickle, or is from a later release.
    """
    is_path = isinstance(file, str | os.PathLike)
    if not is_path and (not hasattr(file, "readline") or hasattr(file, "encoding")):
        raise TorqlineError(
            f"unpickle takes a path or a binary file, not {type(file).__name__}. Open the file with 'rb', or wrap "
            "bytes in io.BytesIO."
        )
    with located(file if is_path else getattr(file, "name", "the pickle")):
        try:
            if not isinstance(file, str | os.PathLike):
                return _Unpickler(file).load()
            with open(os.path.expanduser(file), "rb") as stream:
                return _Unpickler(stream).load()
        except (TorqlineError, TorqlineWarning):
            raise
        except OSError as error:
            cause = f"cannot be read ({error.strerror or error})."
            raise TorqlineError(cause, code="unreadable-file", fix="Check the path.") from error
        except Exception as error:  # a damaged pickle can raise anything
            fix = "Check that pickle.dump wrote it, and that it is not cut short or compressed."
            raise TorqlineError(f"not a whole pickle ({error}).", code="bad-syntax", fix=fix) from error


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        try:
            return self._found(module, name)
        except (ImportError, AttributeError) as error:
            cause = f"it names {name[:60]!r} of {module[:60]!r}, which is not here."
            if module.partition(".")[0] == "torqline":
                raise TorqlineError(cause, code="newer-format", fix="Upgrade Torqline.") from error
            raise TorqlineError(cause, code="unknown-name", fix="Install or define that first.") from error

    def _found(self, module: str, name: str) -> Any:
        package, _, path = module.partition(".")
        first, dot, rest = path.partition(".")
        if package == "torqline" and (path in _SPLIT or first in _MOVED):
            kind = super().find_class(f"torqline.{_SPLIT.get(path) or _MOVED[first] + dot + rest}", name)
            lacks_fields = hasattr(kind, "__dataclass_fields__") and not hasattr(kind, "__setstate__")
            return _with_later_fields(kind) if lacks_fields else kind
        if module == _RESULTS and name in _TERMS:
            return _stored_terms(name)
        if (package, first) == ("numpy", "_core") and np.__version__.startswith("1."):
            module = f"numpy.core{dot}{rest}"
        found = super().find_class(module, name)
        if found is _unpickle:
            return lambda version, data: _unpickle(version, upgraded(data))
        return _reconstructed if found is _RECONSTRUCTOR else found


@cache
def _with_later_fields(kind: Any) -> type:
    """A stand-in, which turns into a `kind` when it is given its values. Fields that came later take defaults."""

    def restore(self: Any, state: Any) -> None:
        object.__setattr__(self, "__class__", kind)
        made = {x.name: x.default_factory() for x in fields(kind) if x.default_factory is not MISSING}
        vars(self).update(made | state)  # plain defaults are attributes of the class

    return type(kind.__name__, (kind,), {"__slots__": (), "__setstate__": restore})


@cache
def _stored_terms(name: str) -> type:
    """A stand-in that makes a `TorqueTerms` of five items or six. The springs' share comes after, as its state."""
    terms = import_module(_RESULTS).TorqueTerms

    def new(cls: Any, *items: Any) -> Any:
        if len(items) == 5:
            items = *items[:4], items[4] * 1, items[4] * 0.0 + 0.0
        return tuple.__new__(cls if name == "SprungTerms" else terms, items)

    def part_springs(self: Any, state: dict[str, Any]) -> None:
        self.__class__ = terms
        self.external[...] -= state["spring"]
        self.spring[...] = state["spring"]

    return type(name, (terms,), {"__slots__": (), "__new__": new, "__setstate__": part_springs})


def _reconstructed(kind: Any, base: type, state: Any) -> Any:
    """How protocols 0 and 1 make an object. Python's own way would pass over the stand-in's `__new__`."""
    if kind.__name__ in _TERMS and kind.__module__ == __name__:
        return kind(*state)
    return _RECONSTRUCTOR(kind, base, state)


def upgraded(data: Any) -> Any:
    """Stored plain data, as today's. A function that gave five terms of the torque gains the sixth."""
    kind, values = data
    result, terms = values.get("result"), import_module(_RESULTS).TorqueTerms
    if result not in (terms, *map(_stored_terms, _TERMS)):
        return data
    stored = json.loads(values["text"])
    if len(stored["outputs"]) == 5:
        stored["outputs"].append(shape := stored["outputs"][-1])
        stored["program"]["outputs"].insert(5, [0] * math.prod(shape))  # node 0 is zero; the fault stays last
    if result is _stored_terms("SprungTerms"):
        cause = "this stored function counts its springs in `external`, and its `spring` is zero."
        Diagnostic("older-format", cause, "`total` is right. Compile it again to part the two.").warn()
    return kind, {"text": json.dumps(stored, separators=(",", ":")), "result": terms}
