"""Pickles that outlive the code. A Robot, Function or Trajectory is stored as plain data for `torqline._unpickle`.

The tables name the classes, so a class may move if its line here follows it. `import torqline` loads this file.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VERSION = 3  # raise it when a stored field is added or changes its meaning after a release

_HOMES = {
    "Robot": "_robot.robot",
    "stored_function": "_robot.function",
    "Trajectory": "_motion.trajectory",
    **dict.fromkeys(("Model", "Link", "Joint", "Mimic"), "_model.model"),
    **dict.fromkeys(("Inertia", "Transform"), "_model.geometry"),
    **dict.fromkeys(("Drive", "Motor", "Gear", "Feed"), "_model.drives"),
    **dict.fromkeys(("Loop", "JointCoupling", "Closure", "Spin"), "_model.loops"),
    **dict.fromkeys(("Spring", "Gas", "Tendon"), "_model.springs"),
    **dict.fromkeys(("ErrorModel", "JointError"), "_model.errors"),
}


def reduced(kind: str, **fields: object) -> "tuple[Any, ...]":
    """What `__reduce__` returns for one of `_HOMES`."""
    return _unpickle, (VERSION, (kind, {name: _plain(value) for name, value in fields.items()}))


def _unpickle(version: int, data: object) -> object:
    if version > VERSION:
        raise import_module("torqline._base.errors").TorqlineError(
            f"this pickle has version {version}, and this Torqline reads up to {VERSION}. Upgrade Torqline.",
            code="newer-format",
        )
    if version < VERSION:
        data = import_module("torqline._base.migration").upgraded(data)
    return _rebuilt(data)


_unpickle.__module__ = "torqline"


def _plain(value: "Any") -> object:
    """A dataclass becomes (its name, its fields), and a tuple of them becomes a list."""
    if isinstance(value, tuple) and value and hasattr(value[0], "__dataclass_fields__"):
        return [_plain(item) for item in value]
    if names := getattr(value, "__dataclass_fields__", None):
        return type(value).__name__, {name: _plain(getattr(value, name)) for name in names}
    return value


def _rebuilt(value: object) -> object:
    match value:
        case list():
            return tuple(map(_rebuilt, value))
        case (str(name), dict(fields)):
            module = import_module(f"torqline.{_HOMES[name]}")
            make = module.unchecked if name == "Trajectory" else getattr(module, name)
            return make(**{key: _rebuilt(x) for key, x in fields.items()})
    return value
