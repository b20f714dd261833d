"""What acts on a robot from outside: wrenches, and the motion of its mount."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from torqline._backends.llvm.entry import Bundle, contents
from torqline._base.arrays import as_rows
from torqline._base.errors import TorqlineError, unknown_name
from torqline._dynamics.dynamics import Applied, Dynamics, Mount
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


def _settle(owner: Wrench | BaseMotion, frame: object, parts: dict[str, Any]) -> None:
    """Checks the fields, and replaces each by a read-only copy."""
    fields = vars(owner)
    if not isinstance(owner.axes, str) or owner.axes not in ("world", "local"):
        raise TorqlineError(f"{type(owner).__name__}: {unknown_name('axes', owner.axes, ('world', 'local'))}")
    given = tuple([name for name in parts if fields[name] is not None])
    for name in given:
        array = fields[name] = np.array(
            as_rows(f"{type(owner).__name__}.{name}", fields[name], (len(parts[name]),)), float, order="C"
        )
        array.flags.writeable = False
    fields["_contents"] = ((frame, owner.axes, given), *[fields[name] for name in given])


@dataclass(frozen=True, eq=False)
class Wrench(Bundle):
    """What the surroundings apply to the robot at the origin of a frame.

    `force` (N) and `moment` (N·m) are (..., 3), and zero if left out. `axes` is "world", or "local" for the
    frame's own.
    """

    frame: str
    force: ArrayLike | None = None
    moment: ArrayLike | None = None
    axes: Literal["world", "local"] = "world"

    def __post_init__(self) -> None:
        _settle(self, self.frame, _WRENCH_PARTS)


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
        _settle(self, None, _BASE_PARTS)
        if self.orientation is not None and (np.square(self.orientation).sum(axis=-1) < 1e-24).any():
            raise TorqlineError(
                "BaseMotion.orientation is zero, which is no rotation. Upright is (0, 0, 0, 1)."
            )


def check_frame(tree: Tree, frame: object) -> str:
    if not isinstance(frame, str) or frame not in tree.frame_named:
        raise TorqlineError(unknown_name("frame", frame, tree.frame_named))
    return frame


class Surroundings(NamedTuple):
    """Which of the optional inputs a call has. Each choice is a kernel of its own."""

    wrenches: tuple[tuple[str, str, tuple[str, ...]], ...] = ()  # frame, axes, and the parts given
    base: tuple[None, str, tuple[str, ...]] | None = None
    inertias: bool = False

    def inputs(self, tree: Tree) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {
            f"wrenches[{i}].{x}": (3,) for i, (*_, parts) in enumerate(self.wrenches) for x in parts
        }
        shapes |= {f"base.{part}": (len(_BASE_PARTS[part]),) for part in (self.base[2] if self.base else ())}
        return shapes | ({"inertias": (len(tree.listed), 10)} if self.inertias else {})

    def unpack(self, dynamics: Dynamics, inputs: Sequence[Vector]) -> tuple[Dynamics, dict[str, Any]]:
        """From the kernel's inputs: the dynamics with their inertias, and the wrenches and the mount as keywords."""
        remaining, keywords = iter(inputs), dict[str, Any]()
        if self.wrenches:
            keywords["wrenches"] = [
                Applied(f, axes, _entries(_WRENCH_PARTS, x, remaining)) for f, axes, x in self.wrenches
            ]
        if self.base:
            keywords["mount"] = Mount.of(_entries(_BASE_PARTS, self.base[2], remaining), self.base[1])
        return dynamics.with_inertias(next(remaining)) if self.inertias else dynamics, keywords


def _entries(defaults: dict[str, Any], given: tuple[str, ...], inputs: Iterator[Vector]) -> Vector:
    return [x for part, default in defaults.items() for x in (next(inputs) if part in given else default)]


def pack(
    tree: Tree, wrenches: object, base: object, inertias: object
) -> tuple[Surroundings, dict[str, list[Any]]]:
    """Which of these arguments are given, and the arrays of each."""
    if wrenches is None and base is None and inertias is None:
        return Surroundings(), {}
    listed = [] if wrenches is None else [wrenches] if isinstance(wrenches, Wrench) else wrenches
    if not isinstance(listed, list | tuple) or not all(isinstance(wrench, Wrench) for wrench in listed):
        raise TorqlineError('wrenches must be a list of Wrench, such as [Wrench("tool", force=[0, 0, -10])].')
    if base is not None and not isinstance(base, BaseMotion):
        raise TorqlineError("base must be a BaseMotion, such as BaseMotion(linear_acceleration=[2, 0, 0]).")
    for wrench in listed:
        check_frame(tree, wrench.frame)
    mount, *motion = (None,) if base is None else contents(base)
    arrays = {"wrenches": [x for wrench in listed for x in contents(wrench)[1:]], "base": motion}
    arrays["inertias"] = [] if inertias is None else [inertias]
    return Surroundings(tuple(contents(x)[0] for x in listed), mount, inertias is not None), arrays
