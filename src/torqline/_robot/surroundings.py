"""What acts on a robot from outside: wrenches, and the motion of its mount."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from torqline._backends.llvm.entry import Bundle, contents, frozen_vectors
from torqline._base.arrays import as_rows
from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.numbers import belongs_to_framework, framework_of, under_torch_compile
from torqline._dynamics.tree import Tree
from torqline._robot.mechanism import Mechanism
from torqline._robot.overrides import NONE, Overrides, checked_overrides, overrides_of
from torqline._trace.program import is_traced
from torqline._trace.scalar import Vector

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from torqline._dynamics.dynamics import Dynamics

OPTIONAL = ("wrenches", "base", "overrides", "inertias")
_WRENCH_PARTS = {"force": (0.0, 0.0, 0.0), "moment": (0.0, 0.0, 0.0), "point": (0.0, 0.0, 0.0)}
_BASE_PARTS = {
    "orientation": (0.0, 0.0, 0.0, 1.0),
    "angular_velocity": (0.0, 0.0, 0.0),
    "angular_acceleration": (0.0, 0.0, 0.0),
    "linear_acceleration": (0.0, 0.0, 0.0),
}
_DOUBLE = np.dtype(float)
_AXES = ("world", "local")
_ARRAY, _BOTH = np.ndarray, sys.intern("force moment")


def _set_fields(owner: Bundle, fields: dict[str, Any], parts: dict[str, Any]) -> None:
    """Checks the fields, and keeps a read-only copy of each array."""
    axes, given, arrays = fields["axes"], [], []
    if type(axes) is not str or (axes != "world" and axes != "local"):
        fields["axes"] = axes = check_axes(axes, type(owner).__name__)
    deferred = under_torch_compile()  # it makes the bundle again, from real values
    for name, default in parts.items():
        if (value := fields[name]) is not None:
            if deferred:
                value = _kept(name, value, len(default)) if framework_of(value) else value
            elif belongs_to_framework(value):
                value = _kept(f"{type(owner).__name__}.{name}", value, len(default))
            elif is_traced(value):
                from torqline._trace.traced import Traced, scalars

                value = Traced(scalars(value).copy())
                value.entries.flags.writeable = False
            else:
                value = as_rows(f"{type(owner).__name__}.{name}", value, (len(default),))
                value = np.array(value, float, order="C")
                value.flags.writeable = False
            fields[name] = value
            given.append(name)
            arrays.append(value)
    fields["_contents"] = (fields.get("frame"), axes, sys.intern(" ".join(given)), *arrays)
    if deferred:
        for name, value in dict(fields).items():
            object.__setattr__(owner, name, value)
    else:
        object.__setattr__(owner, "__dict__", fields)


def _own_vector(value: Any) -> Any:
    """On its first call, it gives way to the native function that copies a plain vector."""
    globals()["_own_vector"] = frozen_vectors()
    return _own_vector(value)


def _kept(name: str, value: Any, size: int) -> Any:
    """A tensor, tracer or symbol. A tensor that needs no gradient is copied, since its owner may overwrite it."""
    if isinstance(value, list | tuple):
        return tuple(value)
    if framework_of(value) != "casadi" and tuple(value.shape[-1:]) != (size,):
        as_rows(name, np.broadcast_to(0.0, value.shape), (size,))
    return value.clone() if framework_of(value) == "torch" and not value.requires_grad else value


def check_axes(axes: object, place: str = "") -> str:
    if not isinstance(axes, str) or axes not in _AXES:
        raise TorqlineError(unknown_name("axes", axes, _AXES), place=place)
    return str(axes)


@dataclass(frozen=True, eq=False, init=False)
class Wrench(Bundle):
    """What the surroundings apply to the robot at a point of a frame.

    `force` (N) and `moment` (N·m) are (..., 3), and zero if left out. `axes` is "world", or "local" for the
    frame's own. `point` (..., 3) is where the force acts, in m and in the frame; the default is its origin.
    """

    frame: str
    force: ArrayLike | None = None
    moment: ArrayLike | None = None
    axes: Literal["world", "local"] = "world"
    point: ArrayLike | None = None

    def __init__(
        self,
        frame: str,
        force: ArrayLike | None = None,
        moment: ArrayLike | None = None,
        axes: Literal["world", "local"] = "world",
        point: ArrayLike | None = None,
    ) -> None:
        # A controller makes a wrench on every tick, so the usual one takes a fast path.
        if type(force) is _ARRAY and point is None and type(axes) is str and not under_torch_compile():
            own, other = _own_vector(force), None if moment is None else _own_vector(moment)
            if own is not None and (moment is None or other is not None) and axes in _AXES:
                fields = self.__dict__
                fields["frame"], fields["force"], fields["moment"], fields["axes"] = frame, own, other, axes
                fields["_contents"] = (
                    (frame, axes, "force", own) if other is None else (frame, axes, _BOTH, own, other)
                )
                return
        fields = {"frame": frame, "force": force, "moment": moment, "axes": axes, "point": point}
        _set_fields(self, fields, _WRENCH_PARTS)


@dataclass(frozen=True, eq=False)
class BaseMotion(Bundle):
    """The known motion of a fixed robot's root frame, as on a vehicle. What is left out is at rest.

    `orientation` (..., 4) is a quaternion (x, y, z, w) from the root's axes to the world's. The other three are
    (..., 3), in rad/s, rad/s² and m/s², in "world" axes or the root's "local" ones. `linear_acceleration` is that
    of the root's origin, without gravity: zero when it stands still.
    """

    orientation: ArrayLike | None = None
    angular_velocity: ArrayLike | None = None
    angular_acceleration: ArrayLike | None = None
    linear_acceleration: ArrayLike | None = None
    axes: Literal["world", "local"] = "world"

    def __post_init__(self) -> None:
        _set_fields(self, vars(self), _BASE_PARTS)
        q: Any = self.orientation
        is_plain = isinstance(q, np.ndarray) and not under_torch_compile() and q.dtype is _DOUBLE
        if is_plain and (np.square(q).sum(axis=-1) < 1e-24).any():
            raise TorqlineError("BaseMotion.orientation is zero. Upright is (0, 0, 0, 1).")


def check_frame(tree: Tree, frame: object) -> str:
    if not isinstance(frame, str) or frame not in tree.frame_named:
        raise TorqlineError(unknown_name("frame", frame, tree.frame_named))
    return frame


class Surroundings(NamedTuple):
    """Which of the optional inputs a call has. Each choice is a kernel of its own."""

    wrenches: tuple[tuple[str, str, str], ...] = ()  # frame, axes, and the parts given
    base: tuple[None, str, str] | None = None
    overrides: Overrides = NONE

    def inputs(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {
            f"wrenches[{i}].{x}": (3,) for i, (*_, parts) in enumerate(self.wrenches) for x in parts.split()
        }
        shapes |= {f"base.{x}": (len(_BASE_PARTS[x]),) for x in (self.base[2].split() if self.base else ())}
        return shapes | self.overrides.inputs

    def unpack(self, dynamics: Dynamics, inputs: Sequence[Vector]) -> tuple[Dynamics, dict[str, Any]]:
        """From the kernel's inputs: the dynamics with their overrides, and the wrenches and the mount as keywords."""
        from torqline._dynamics.surroundings import Applied, Mount

        remaining, keywords = iter(inputs), dict[str, Any]()
        if self.wrenches:
            keywords["wrenches"] = [
                Applied(f, axes, _entries(_WRENCH_PARTS, x, remaining)) for f, axes, x in self.wrenches
            ]
        if self.base:
            keywords["mount"] = Mount.of(_entries(_BASE_PARTS, self.base[2], remaining), self.base[1])
        return self.overrides.applied(dynamics, list(remaining)), keywords


def _entries(defaults: dict[str, Any], given: str, inputs: Iterator[Vector]) -> Vector:
    return [
        x for part, default in defaults.items() for x in (next(inputs) if part in given.split() else default)
    ]


def pack(mechanism: Mechanism, arguments: Mapping[str, Any]) -> tuple[Surroundings, dict[str, list[Any]]]:
    """Which of `OPTIONAL` are among a method's arguments, and the arrays of each."""
    wrenches, base, overrides, inertias = map(arguments.get, OPTIONAL)
    if wrenches is None and base is None and overrides is None and inertias is None:
        return Surroundings(), {}
    listed = [] if wrenches is None else [wrenches] if isinstance(wrenches, Wrench) else wrenches
    if not isinstance(listed, list | tuple) or not all(isinstance(wrench, Wrench) for wrench in listed):
        raise TorqlineError('wrenches must be a list of Wrench, such as [Wrench("tool", force=[0, 0, -10])].')
    if base is not None and not isinstance(base, BaseMotion):
        raise TorqlineError("base must be a BaseMotion, such as BaseMotion(linear_acceleration=[2, 0, 0]).")
    for wrench in listed:
        check_frame(mechanism.tree, wrench.frame)
    mount, motion = (None, []) if base is None else (contents(base)[:3], [*contents(base)[3:]])
    arrays = {"wrenches": [x for wrench in listed for x in contents(wrench)[3:]], "base": motion}
    overrides = checked_overrides(overrides)
    arrays |= {"overrides": [*overrides.values()], "inertias": [] if inertias is None else [inertias]}
    named = overrides_of(mechanism, overrides, inertias is not None)
    return Surroundings(tuple(contents(x)[:3] for x in listed), mount, named), arrays
