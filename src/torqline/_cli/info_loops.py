"""The part of `torqline info` on loops, springs and tendons."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from torqline._base.errors import in_words
from torqline._formats.robots.toml_loops import assembly_table, loop_tables
from torqline._formats.robots.toml_springs import spring_table, tendon_table
from torqline._model.loops import JointCoupling, Weights
from torqline._model.model import Model
from torqline._model.springs import Spring
from torqline._report.tables import Cell, Table


def summary(model: Model) -> dict[str, Any]:
    """The keys that only a robot with loops, springs or tendons has. Their entries are as in a robot file."""
    found: dict[str, Any] = {}
    if closure := model.closure:
        from torqline._dynamics.closing import constraint_rank

        equations, rank = constraint_rank(model)
        rows = list(loop_tables(model))
        found |= {key: [table for own, table in rows if own == key] for key in ("loops", "couplings")}
        found |= {
            "freedoms": len(model.velocity_names) + len(closure.idle),
            "actuated": closure.actuated,
            "unactuated": [x.name for x in model.named_joints if x.name not in closure.actuated],
            "idle_spins": closure.idle,
            "passive_joint_names": [joint.name for joint in model.dependent_joints],
            "constraints": equations,
            "independent_constraints": rank,
            "assembly": assembly_table(model),
        }
    if model.springs:
        found["springs"] = [{"name": spring.name} | spring_table(spring) for spring in model.springs]
    if model.tendons:
        found["tendons"] = [{"name": tendon.name} | tendon_table(tendon) for tendon in model.tendons]
    return found


def freedoms(model: Model, found: dict[str, Any]) -> str:
    """A line for the headline, if there are loops."""
    if not model.closure:
        return ""

    def axes(names: Iterable[str]) -> int:
        return sum(len(model.joint_named[name].velocity_names) for name in names)

    kinds = {
        "of the base": 6 * bool(model.floating_base),
        "actuated": axes(found["actuated"]),
        f"unactuated ({in_words(found['unactuated'])})": axes(found["unactuated"]),
        f"idle (the spin of {in_words(found['idle_spins'])})": len(found["idle_spins"]),
    }
    rank, redundant = (
        found["independent_constraints"],
        found["constraints"] - found["independent_constraints"],
    )
    return (
        f"Freedoms: {found['freedoms']}, from {len(model.cut.velocity_names)} joint axes less {rank} "
        f"constraint{'s' * (rank != 1)}{f' ({redundant} more are redundant)' * bool(redundant)}: "
        f"{in_words(f'{count} {kind}' for kind, count in kinds.items() if count)}\n"
    )


def tables(model: Model) -> list[Table]:
    found = []
    if closure := model.closure:
        rows: list[list[Cell]] = [[x.name, x.kind, " and ".join(x.frames)] for x in closure.loops]
        rows += [[x.name, "coupling", _equation(x)] for x in closure.couplings]
        found.append(Table("Loops", ["Loop", "Type", "Joins"], rows))
    if model.springs:
        rows = [[x.name, _length(x.joints, x.frames), _law(model, x)] for x in model.springs]
        found.append(Table("Springs", ["Spring", "Acts on", "Law"], rows))
    if model.tendons:
        header = ["Tendon", "Acts on", "Armature", "Viscous", "Coulomb", "Lower", "Upper"]
        rows = []
        for x in model.tendons:
            ends = (end if math.isfinite(end) else None for end in (x.lower, x.upper))
            rows.append([x.name, _length(x.joints, x.frames), x.armature, x.viscous, x.coulomb, *ends])
        found.append(Table("Tendons", header, rows, "In SI units."))
    return found


def _length(joints: Weights, frames: Sequence[str]) -> str:
    return " to ".join(frames) or _sum(joints)


def _equation(coupling: JointCoupling) -> str:
    text = f"{_length(coupling.weights, coupling.frames)} = {coupling.offset:.4g}"
    if not coupling.polynomial:
        return text
    terms = (f" {c:+.4g} x{f'^{n}' * (n > 1)}" for n, c in enumerate(coupling.polynomial, start=1) if c)
    return f"{text}{''.join(terms)}, with x = {_length(coupling.leader_weights, coupling.leader_frames)}"


def _sum(terms: Iterable[tuple[str, float]]) -> str:
    parts = (
        ("+ " if x > 0 else "− ") + (name if abs(x) == 1 else f"{abs(x):g} × {name}") for name, x in terms
    )
    return " ".join(parts).removeprefix("+ ")


def _law(model: Model, spring: Spring) -> str:
    turns = spring.joints and not model.joint_named[spring.joints[0][0]].type.slides
    length, force = ("rad", "N·m") if turns else ("m", "N")
    low, high = spring.rest
    if gas := spring.gas:
        end = low + gas.stroke if gas.pulls else low - gas.stroke
        return (
            f"gas, {'pulls' if gas.pulls else 'pushes'} {gas.force:.4g} {force} at {low:.4g} {length} and "
            f"{gas.force * gas.progression:.4g} {force} at {end:.4g} {length}"
        )
    rest = f"at rest at {low:.4g}" if low == high else f"slack from {low:.4g} to {high:.4g}"
    preload = f", preload {spring.preload:.4g} {force}" if spring.preload else ""
    return f"{spring.stiffness:.4g} {force}/{length}, {rest} {length}{preload}"
