"""Which numbers of a robot a call overrides, and the way from their keys to the inputs of its kernel."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._base.arrays import as_rows
from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.numbers import Array, finite, real_array
from torqline._model.checks import check_load_coefficients, doubts_of, friction_faults
from torqline._model.geometry import Inertia
from torqline._model.model import Model
from torqline._model.parameters import Parameter
from torqline._robot.mechanism import Mechanism, kept
from torqline._trace.definition import Shape
from torqline._trace.faults import with_fault
from torqline._trace.scalar import Vector

if TYPE_CHECKING:
    from torqline._dynamics.dynamics import Dynamics

INERTIAS = ("inertias",)
_NEEDS = {"power_law": "power_exponent", "stribeck": "stribeck_speed"}


@dataclass(frozen=True)
class Overrides:
    """The numbers that are inputs of a kernel, and so part of its key.

    So is the `model`, if they need it: the other numbers of the parts that they reach are compiled in.
    """

    keys: tuple[str, ...] = ()
    paths: tuple[tuple[str, ...], ...] = ()
    shapes: tuple[Shape, ...] = ()
    model: Model | None = None
    has_friction: bool = False

    @cached_property
    def _hash(self) -> int:
        return hash((self.keys, self.model))

    def __hash__(self) -> int:
        return self._hash

    def __bool__(self) -> bool:
        return bool(self.keys)

    @property
    def inputs(self) -> dict[str, Shape]:
        names = (x if (x,) == INERTIAS else f"overrides.{x}" for x in self.keys)
        return dict(zip(names, self.shapes, strict=True))

    @property
    def sizes(self) -> list[int]:
        return list(map(math.prod, self.shapes))

    def applied(self, dynamics: Dynamics, values: Sequence[Vector]) -> Dynamics:
        """`values` are the flat `inputs`."""
        if not self:
            return dynamics
        from torqline._dynamics.overrides import overridden  # code from the cache needs no algorithm

        return overridden(dynamics, self.model, dict(zip(self.paths, values, strict=True)))

    def on_arrays(self, dynamics: Dynamics, rows: Sequence[Array] = ()) -> Dynamics:
        """With the terms that a kernel has, whatever the values. `rows` are (runs or 1, entries), or else all ones."""
        columns = [list(x.T) for x in rows or [np.ones((1, size)) for size in self.sizes]]
        with np.errstate(all="ignore"):
            (found, _), _ = with_fault(lambda: [self.applied(dynamics, columns)])
        return found  # type: ignore[no-any-return]

    def split(self, rows: Array) -> dict[str, Array]:
        """From all the inputs side by side, (..., entries), to a value for each key."""
        parts = np.split(rows, np.cumsum(self.sizes, dtype=int), axis=-1)
        return {
            key: x.reshape(*x.shape[:-1], *shape) if shape else x[..., 0]
            for key, x, shape in zip(self.keys, parts, self.shapes, strict=False)
        }

    def arrays(self, values: Iterable[object]) -> dict[str, Array]:
        """The `inputs` as plain numbers, each (..., entries). Only a spring's slack range may be infinite."""
        found = {}
        for (name, shape), value in zip(self.inputs.items(), values, strict=True):
            array = real_array(name, value)
            finite(name, np.where(np.isinf(array), 0.0, array) if shape == (2,) else array)
            leading = as_rows(name, array, shape).shape[: array.ndim - len(shape)]
            found[name] = array.reshape(*leading, math.prod(shape))
        return found


NONE = Overrides()


def _neighbours(key: str, keys: Collection[str]) -> Collection[str]:
    """The keys of the part that it names, or else those of the same number in any part, or else all."""
    part, _, number = key.rpartition(".")
    own = [x for x in keys if x.rpartition(".")[0] in (key, part or key)]
    return own or [x for x in keys if x.endswith(f".{number}")] or keys


def parameter(mechanism: Mechanism, key: object) -> Parameter:
    """A frame's placement is that of its fixed joint."""
    if not isinstance(key, str) or key not in mechanism.numbers:
        raise TorqlineError(unknown_name("key", key, _neighbours(str(key), mechanism.numbers)))
    found = mechanism.numbers[key]
    if found.path[0] != "frames":
        return found
    carrier = next(x for x in mechanism.model.joints if x.child == found.path[1])
    return found._replace(path=("joints", carrier.name, found.path[2]))


def refusal(key: str, cause: str, fix: str = "Change it in the robot file.") -> TorqlineError:
    return TorqlineError(f"{key!r} cannot be overridden: {cause}.", code="cannot-override", fix=fix)


def _check(mechanism: Mechanism, named: Mapping[str, Parameter], inertias: bool) -> None:
    model, paths = mechanism.model, [x.path for x in named.values()]
    rules = [{model.joint_named[joint].rule.leader for joint, _ in x.ratios} for x in model.drives]
    loaded = any(x.load_coefficient for x in model.drives) or any(
        x[0] == "drives" and x[2] == "load_coefficient" for x in paths
    )
    for key, (path, _, _, cause) in named.items():
        if cause:
            raise refusal(key, cause)
        if paths.count(path) > 1:
            raise refusal(key, "it is named twice, for a frame and for its fixed joint", "Keep one.")
        if inertias and path[0] == "links" and path[1] in model.body_of:
            raise refusal(key, "inertias= replaces it", "Give one of the two.")
        if path[0] == "payloads" and (*path[:2], "mass") not in paths:
            raise refusal(key, "this further load has no mass", f"Override 'payloads.{path[1]}.mass' too.")
        if len(path) == 3 and (shape := _NEEDS.get(path[2])):
            needed = mechanism.numbers[".".join((*path[:2], shape))]
            if not needed.value and needed.path not in paths:
                raise refusal(key, f"the robot states no {shape}", f"Override {needed.key!r} too.")
        if loaded and path[0] == "drives" and path[2] in ("ratio", "ratios"):
            own = rules[[x.name for x in model.drives].index(path[1])]
            if len(own) > 1 or sum(bool(own & other) for other in rules) > 1:
                raise refusal(key, "it decides how coupled drives share the load on their friction")


def _needed(model: Model, paths: Sequence[tuple[str, ...]]) -> Model | None:
    """Less the inertias of the bodies that stay as they are, so that a payload there needs no new code."""
    if all(path[0] in ("gravity", "payloads") for path in paths):
        return None
    links = {path[1] for path in paths if path[0] == "links"}
    joints = [(model.joint_named[path[1]], path[2]) for path in paths if path[0] == "joints"]
    links |= {joint.child for joint, field in joints if joint.kind == "fixed" or field == "axis"}
    bodies = {model.body_of.get(link) for link in links}
    others = {link.name: Inertia() for link in model.links if model.body_of.get(link.name) not in bodies}
    unused: dict[str, Any] = dict.fromkeys(("doubts", "left_out", "keyframes", "locked"), ())
    return replace(model.with_link_inertias(others), shapes=None, **unused)


def overrides_of(mechanism: Mechanism, keys: Iterable[str], inertias: bool = False) -> Overrides:
    """With `inertias`, the last input is the argument of that name."""
    listed = tuple(keys)

    def make() -> Overrides:
        named = {key: parameter(mechanism, key) for key in listed}
        if named:
            _check(mechanism, named, inertias)
        paths = [x.path for x in named.values()]
        shapes = [np.shape(x.value) for x in named.values()] + [(len(mechanism.tree.listed), 10)] * inertias
        return Overrides(
            (*named, *INERTIAS * inertias),
            (*paths, *[INERTIAS] * inertias),
            tuple(shapes),
            _needed(mechanism.model, paths),
            any(x.is_friction for x in named.values()),
        )

    return kept(mechanism.functions, (Overrides, listed, inertias), make) if listed or inertias else NONE


def checked_overrides(overrides: object) -> Mapping[str, Any]:
    if overrides is not None and not isinstance(overrides, Mapping):
        raise TorqlineError('overrides must map keys to values, as in {"joints.elbow.xyz": [0, 0, 0.4]}.')
    return overrides or {}


def _judged(old: Model, new: Model) -> Model:
    """Its numbers are refused and doubted as a file's are."""
    for shaft in set(new.shafts).difference(old.shafts):
        for key, cause in friction_faults(shaft):
            raise TorqlineError(cause, code="bad-number", place=f"the {key} of {shaft.name!r}")
    check_load_coefficients(new)
    before, after = doubts_of(old), doubts_of(new)
    for doubt in (fresh := [x for x in after if x not in before]):
        doubt.warn()
    return replace(new, doubts=(*(x for x in old.doubts if x in after or x not in before), *fresh))


def changed_model(mechanism: Mechanism, overrides: Mapping[str, Any]) -> Model:
    """With one plain value for each key."""
    from torqline._dynamics import overrides as changes

    named, values = overrides_of(mechanism, overrides), {}
    arrays = named.arrays(overrides.values()).values()
    for key, path, shape, array in zip(named.keys, named.paths, named.shapes, arrays, strict=True):
        if array.ndim > 1:
            fix = "For a batch of robots, pass overrides= to a method."
            raise TorqlineError(
                f"{key!r} has several rows. Give one, of shape {shape}.", code="bad-shape", fix=fix
            )
        if not shape and not (bounds := mechanism.numbers[key].bounds).holds(array[0]):
            raise TorqlineError(f"{key!r} must be {bounds.words}, not {array[0]:g}.", code="bad-number")
        values[path] = array.tolist()
    with np.errstate(all="ignore"):
        (model, fault), causes = with_fault(lambda: [changes.changed_model(mechanism.model, values)])
    if fault:
        raise TorqlineError(causes.explain(int(fault)))
    loads = {x: model.link_named[x].inertia + load for x, load in changes.payloads(values).items()}
    rigid = model.rigid_by_default and not named.has_friction
    changed: Model = replace(model.with_link_inertias(loads), rigid_by_default=rigid)
    return changed if named.keys == ("gravity",) else _judged(mechanism.model, changed)
