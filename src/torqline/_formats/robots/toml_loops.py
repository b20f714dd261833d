"""The closed loops of a robot file: `[[loops]]`, `[[couplings]]`, `actuated` and `[assembly]`."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, get_args

from torqline._base import units
from torqline._base.errors import located, unknown_name
from torqline._formats.robots.closures import moving_couplings
from torqline._formats.robots.draft import Draft, unit_axis
from torqline._formats.robots.fields import Section, is_list, read_position, read_weights
from torqline._formats.robots.toml_springs import read_frames
from torqline._model.loops import JointCoupling, Loop, LoopKind, Weights, polynomial_coupling
from torqline._model.model import Model

LOOP_KEYS = ("name", "frames", "type", "axis")
COUPLING_KEYS = ("name", "weights", "frames", "offset", "leader", "polynomial")

_HIGHEST_POWER = 8
_KINDS: dict[str, LoopKind] = {kind: kind for kind in get_args(LoopKind)}


def read_loops(file: Section, draft: Draft) -> None:
    """Adds to the draft's loops and couplings, or replaces those of the same name. `loops = false` removes all."""
    closures, named = draft.closures, set()
    _replace_by_mimics(
        {name for name, x in file.named_tables("joints").items() if x.values.get("mimic")}, draft
    )
    if (own := file.values.get("loops")) is False:
        closures.loops.clear()
        closures.couplings.clear()
    for row in (*(() if own is False else file.rows("loops")), *file.rows("couplings")):
        part = _loop(row, draft) if row.place.startswith("loops") else _coupling(row, draft)
        if part.name in named:
            raise row.error("", f"a second one is named {part.name!r}. Remove it, or give it another name.")
        named.add(part.name)
        closures.of_markup.discard(part.name)
        if isinstance(part, Loop):
            closures.loops[part.name] = part
        else:
            closures.couplings[part.name] = part
    if "joint_order" in file and (named or "actuated" in file):
        raise file.error("joint_order", "with loops, 'actuated' gives the order of the joints. Remove this.")


def _replace_by_mimics(followers: set[str], draft: Draft) -> None:
    """A mimic takes the place of each loop or coupling of a URDF or MJCF file that ties its joint."""
    closures, carriers = draft.closures, {joint.child: joint for joint in draft.joints.values()}

    def above(link: str) -> set[str]:
        joints: set[str] = set()
        while link in carriers and carriers[link].name not in joints:
            joints.add(carriers[link].name)
            link = carriers[link].parent
        return joints

    def between(*paths: tuple[str, ...]) -> set[str]:
        return {joint for frames in paths for a, b in pairwise(frames) for joint in above(a) ^ above(b)}

    for name in closures.of_markup if followers else ():
        if (loop := closures.loops.get(name)) and followers & between(loop.frames):
            del closures.loops[name]
        x = closures.couplings.get(name)
        if x and followers & {*dict(x.weights), *dict(x.leader_weights), *between(x.frames, x.leader_frames)}:
            del closures.couplings[name]


def check_effect(file: Section, draft: Draft) -> None:
    for key in ("actuated", "assembly"):
        if key in file and not draft.closures:
            raise file.error(
                key,
                "this has no effect without [[loops]] or [[couplings]]. Add them, or remove this.",
            )


def read_actuated(file: Section, draft: Draft) -> None:
    """With `[assembly]`. Even with the loops left out, they are the columns of `[transmission]`."""
    closures, movable = (
        draft.closures,
        {name: x for name, x in draft.joints.items() if x.kind != "fixed" and not x.mimic},
    )
    if "actuated" in file:
        closures.actuated = file.names("actuated", "moving joint", movable)
    assembly = file.table("assembly")
    for name in assembly.values:
        if name not in movable:
            raise assembly.error("", unknown_name("moving joint", name, movable))
        closures.assembly[name] = read_position(assembly, movable[name])


def _loop(row: Section, draft: Draft) -> Loop:
    row.allow(LOOP_KEYS).require("frames")
    row.items("frames", 2)
    first, second = row.names("frames", "frame", draft.links)
    kind = row.choice("type", _KINDS, "ball")
    loop = Loop(row.text("name", f"{first}-{second}"), (first, second), kind)
    if "axis" not in row:
        return loop
    if kind != "hinge":
        raise row.error("axis", f'a {kind} has no axis. Remove it, or write type = "hinge".')
    axis = row.vector("axis", units.NUMBER, loop.axis)
    with located(row.at("axis")):
        return Loop(loop.name, loop.frames, kind, unit_axis(axis))


def _coupling(row: Section, draft: Draft) -> JointCoupling:
    if ("weights" in row.allow(COUPLING_KEYS)) == ("frames" in row):
        raise row.error("", "say what it ties, with one of 'weights' and 'frames'.")
    if "frames" in row:
        row.require("offset")
    own, slopes = _length(row, "frames" if "frames" in row else "weights", draft), []
    leader: tuple[Weights, tuple[str, ...]] = (), ()
    if "leader" in row or "polynomial" in row:
        row.require("leader", "polynomial")
        if not is_list(values := row.values["polynomial"]) or not 0 < len(values) <= _HIGHEST_POWER:
            raise row.error(
                "polynomial", f"expected 1 to {_HIGHEST_POWER} factors, those of x, x² and so on."
            )
        with located(row.at("polynomial")):
            slopes = [units.quantity(value, units.NUMBER) for value in values]
        leader = _length(row, "leader", draft)
    slides = own[1] or draft.joints[own[0][0][0]].type.slides
    name = row.text("name", "-".join(own[1] or dict(own[0])))
    return polynomial_coupling(
        name, own, leader, [row.number("offset", units.LENGTH if slides else units.ANGLE), *slopes]
    )


def _length(row: Section, key: str, draft: Draft) -> tuple[Weights, tuple[str, ...]]:
    if key == "frames" or (key == "leader" and is_list(row.values[key])):
        return (), read_frames(row, key, draft)
    return read_weights(row, key, draft.joints), ()


def loop_tables(model: Model) -> Iterator[tuple[str, dict[str, Any]]]:
    """The rows of `[[loops]]` and `[[couplings]]`, each with its key."""
    for loop in model.closure.loops if model.closure else ():
        axis = {"axis": loop.axis} if loop.kind == "hinge" else {}
        yield "loops", {"name": loop.name, "frames": loop.frames, "type": loop.kind, **axis}
    for x in moving_couplings(model.closure.couplings, model) if model.closure else ():
        table: dict[str, Any] = {"frames": x.frames} if x.frames else {"weights": dict(x.weights)}
        curve = {"leader": x.leader_frames or dict(x.leader_weights), "polynomial": x.polynomial}
        yield "couplings", {"name": x.name, **table, "offset": x.offset, **(curve if x.polynomial else {})}


def assembly_table(model: Model) -> dict[str, Any]:
    """Each joint's position where the loops are closed: a number, or a list for a joint with several axes."""
    home = dict(model.closure.home if model.closure else ())
    if home and model.locked:  # a joint that was locked away from home took the passive ones with it
        from torqline._robot.robot import Robot

        names = model.cut.position_names[len(model.position_names) :]
        home |= zip(names, Robot(model).passive_motion(model.neutral).q.tolist(), strict=True)
    joints = (x for x in model.moving_joints if x.position_names[0] in home)
    positions = {joint.name: [home[name] for name in joint.position_names] for joint in joints}
    return {name: values if values[1:] else values[0] for name, values in positions.items()}
