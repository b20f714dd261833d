"""What acts on a robot from outside: wrenches, and the motion of its mount."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from torqline._base.arrays import as_rows
from torqline._base.errors import TorqlineError, unknown_name
from torqline._dynamics.dynamics import STILL, Applied, Dynamics, Mount
from torqline._dynamics.tree import Tree
from torqline._trace.scalar import Vector

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_WRENCH_PARTS = {"force": (0.0, 0.0, 0.0), "moment": (0.0, 0.0, 0.0)}
_BASE_PARTS = {
    "orientation": (0.0, 0.0, 0.0, 1.0),
    "angular_velocity": (0.0, 0.0, 0.0),
    "angular_acceleration": (0.0, 0.0, 0.0),
    "linear_acceleration": (0.0, 0.0, 0.0),
}


def _settle(owner: Wrench | BaseMotion, parts: dict[str, Any]) -> None:
    """Checks the fields, and replaces each by a read-only copy."""
    kind = type(owner).__name__
    if not isinstance(owner.axes, str) or owner.axes not in ("world", "local"):
        raise TorqlineError(f"{kind}: {unknown_name('axes', owner.axes, ('world', 'local'))}")
    for name, default in parts.items():
        if getattr(owner, name) is not None:
            array = as_rows(f"{kind}.{name}", getattr(owner, name), len(default)).copy()
            array.flags.writeable = False
            object.__setattr__(owner, name, array)


@dataclass(frozen=True, eq=False)
class Wrench:
    """What the surroundings apply to the robot at the origin of a frame.

    `force` (N) and `moment` (N·m) are (..., 3), and zero if left out. `axes` is "world", or "local" for the
    frame's own.
    """

    frame: str
    force: ArrayLike | None = None
    moment: ArrayLike | None = None
    axes: Literal["world", "local"] = "world"

    def __post_init__(self) -> None:
        _settle(self, _WRENCH_PARTS)


@dataclass(frozen=True, eq=False)
class BaseMotion:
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
        _settle(self, _BASE_PARTS)
        if self.orientation is not None and (np.square(self.orientation).sum(axis=-1) < 1e-24).any():
            raise TorqlineError(
                "BaseMotion.orientation is zero, which is no rotation. Upright is (0, 0, 0, 1)."
            )


def check_frame(tree: Tree, frame: object) -> str:
    if not isinstance(frame, str) or frame not in tree.frame_named:
        raise TorqlineError(unknown_name("frame", frame, tree.frame_named))
    return frame


class Layout(NamedTuple):
    """Which of the optional inputs a call has. Each layout is a kernel of its own."""

    wrenches: tuple[tuple[str, str, tuple[str, ...]], ...] = ()  # frame, axes, and the parts given
    base: tuple[str, tuple[str, ...]] | None = None  # axes, and the parts given
    inertias: bool = False

    def inputs(self, tree: Tree) -> dict[str, int]:
        sizes = {
            f"wrenches[{i}].{part}": 3 for i, (_, _, parts) in enumerate(self.wrenches) for part in parts
        }
        sizes |= {f"base.{part}": len(_BASE_PARTS[part]) for part in (self.base[1] if self.base else ())}
        return sizes | ({"inertias": 10 * len(tree.listed)} if self.inertias else {})

    def unpack(self, dynamics: Dynamics, inputs: Sequence[Vector]) -> tuple[list[Applied], Mount]:
        """The wrenches and the mount, from the kernel's inputs. Inertias go into `dynamics`."""
        remaining = iter(inputs)
        wrenches = [
            Applied(f, axes, _entries(_WRENCH_PARTS, parts, remaining)) for f, axes, parts in self.wrenches
        ]
        mount = Mount.of(_entries(_BASE_PARTS, self.base[1], remaining), self.base[0]) if self.base else STILL
        if self.inertias:
            dynamics.set_inertias(next(remaining))
        return wrenches, mount


def _entries(defaults: dict[str, Any], given: tuple[str, ...], inputs: Iterator[Vector]) -> Vector:
    return [x for part, default in defaults.items() for x in (next(inputs) if part in given else default)]


def _given(owner: object, parts: dict[str, Any], arrays: list[Any]) -> tuple[str, ...]:
    given = tuple([part for part in parts if getattr(owner, part) is not None])
    arrays += [getattr(owner, part) for part in given]
    return given


NOTHING = Layout()


def pack(tree: Tree, wrenches: object, base: object, inertias: Any = None) -> tuple[Layout, list[Any]]:
    """The layout of these arguments, and their arrays in its order. `inertias` is already flat."""
    arrays: list[Any] = []
    if wrenches is None and base is None and inertias is None:
        return NOTHING, arrays
    listed = [] if wrenches is None else [wrenches] if isinstance(wrenches, Wrench) else wrenches
    if not isinstance(listed, list | tuple) or not all(isinstance(wrench, Wrench) for wrench in listed):
        raise TorqlineError('wrenches must be a list of Wrench, such as [Wrench("tool", force=[0, 0, -10])].')
    applied = tuple([(check_frame(tree, w.frame), w.axes, _given(w, _WRENCH_PARTS, arrays)) for w in listed])
    if base is not None and not isinstance(base, BaseMotion):
        raise TorqlineError("base must be a BaseMotion, such as BaseMotion(linear_acceleration=[2, 0, 0]).")
    mount = None if base is None else (base.axes, _given(base, _BASE_PARTS, arrays))
    if inertias is not None:
        arrays.append(inertias)
    return Layout(applied, mount, inertias is not None), arrays
