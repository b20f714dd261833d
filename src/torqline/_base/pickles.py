"""Pickles that outlive the code. A Robot, Function or Trajectory is stored as plain data for `torqline._unpickle`.

The tables name the classes, so a class may move if its line here follows it. `import torqline` loads this file.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VERSION = 3  # raise it when a stored field is added or changes its meaning after a release

_HOMES = {
    "Robot": "_robot.robot",
    "stored_function": "_robot.function",
    "Trajectory": "_trajectory.trajectory",
    **dict.fromkeys(("Model", "Link", "Joint", "Mimic"), "_model.model"),
    **dict.fromkeys(("Inertia", "Transform"), "_model.geometry"),
    **dict.fromkeys(("Drive", "Motor", "Gear", "Feed"), "_model.drives"),
    **dict.fromkeys(("Loop", "JointCoupling", "Closure", "Spin"), "_model.loops"),
    **dict.fromkeys(("Spring", "Gas"), "_model.springs"),
    "Tendon": "_model.tendons",
}

# Release 0.1.0 pickled classes by the module that held them then.
_MOVED = {
    **{f"_{x}": f"_jobs.{x}" for x in ("export", "identification", "simulation", "sizing", "space")},
    "_sensing": "_jobs.sensing",
    "_measurements": "_jobs.measurements",
    "_verification": "_jobs.verification.verify",
    "_errors": "_base.errors",
    "_model": "_model.model",
    "_geometry": "_model.geometry",
    "_drives": "_model.drives",
}
# It stored these classes as lists of values, in this order.
FIRST_FIELDS = {
    "Transform": "rotation translation",
    "Inertia": "mass com about_com",
    "Link": "name inertia",
    "Mimic": "leader multiplier offset",
    "Joint": "name kind parent child origin axis lower upper effort_limit velocity_limit mimic armature "
    "viscous coulomb torque_offset zero_offset",
    "Drive": "name ratios motor gear viscous coulomb",
    "Motor": "name rotor_inertia mass peak_torque continuous_torque max_speed torque_constant speed_constant "
    "resistance voltage thermal_resistance max_temperature max_inertia_ratio",
    "Gear": "name inertia efficiency mass rated_torque average_torque peak_torque rated_speed "
    "max_average_speed max_speed rated_life life_exponent",
}


def reduced(kind: str, **fields: object) -> "tuple[Any, ...]":
    """What `__reduce__` returns for one of `_HOMES`."""
    return _unpickle, (VERSION, (kind, {name: _plain(value) for name, value in fields.items()}))


def _unpickle(version: int, data: object) -> object:
    if version > VERSION:
        raise import_module("torqline._base.errors").TorqlineError(
            f"this pickle has version {version}, and this Torqline reads up to {VERSION}. Upgrade Torqline."
        )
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


def first_class(module: str, name: str) -> type:
    """What loads the class that a pickle of release 0.1.0 calls `module.name`."""
    if not name[0].isupper():
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    _, first, *rest = ("torqline._sensing.sense" if name == "Sensing" else module).split(".")
    kind: Any = getattr(import_module(".".join(["torqline", _MOVED[first], *rest])), name)

    def restore(self: "Any", values: list[object]) -> None:
        object.__setattr__(self, "__class__", kind)
        # Fields that came later take their defaults.
        self.__init__(**dict(zip(FIRST_FIELDS[name].split(), values, strict=True)))

    return type(name, (kind,), {"__slots__": (), "__setstate__": restore}) if name in FIRST_FIELDS else kind


class _MovedModules:
    """An import hook, asked last. It gives the modules that a pickle of release 0.1.0 names."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        is_moved = name.startswith("torqline.") and name.split(".")[1] in _MOVED.keys() - {"_model"}
        is_moved |= name == "numpy._core.numeric"  # in NumPy 2's pickles; NumPy 1.26 has it under numpy.core
        return ModuleSpec(name, self, is_package=True) if is_moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes an empty one."""

    def exec_module(self, module: "Any") -> None:
        if module.__name__.startswith("numpy."):
            module.__getattr__ = lambda name: getattr(import_module("numpy.core.numeric"), name)
        else:
            module.__getattr__ = lambda name: first_class(module.__name__, name)


sys.meta_path.append(_MovedModules())
