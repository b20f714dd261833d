"""The closed loops of a robot file: `[[loops]]`, `[[couplings]]`, `actuated` and `[assembly]`."""

from itertools import pairwise
from typing import Any, get_args

from torqline._base import units
from torqline._formats.robots import keys
from torqline._formats.robots.draft import Draft, moving_couplings
from torqline._formats.robots.fields import Section, is_list, read_position, read_weights
from torqline._formats.robots.toml_springs import Path, read_frames, slides
from torqline._model.loops import Closure, JointCoupling, Loop, LoopKind, polynomial_coupling
from torqline._model.model import Model, chain_to
from torqline._model.schema import POSITION

_HIGHEST_POWER = 8
_KINDS: dict[str, LoopKind] = {kind: kind for kind in get_args(LoopKind)}


def read_loops(file: Section, draft: Draft) -> None:
    """Adds to the draft's loops and couplings, or replaces those of the same name. `loops = false` removes all."""
    closures, named = draft.closures, set()
    followers = {name for name, table in file.named_tables("joints").items() if table.values.get("mimic")}
    _replace_by_mimics(followers, draft)
    if (own := file.values.get("loops")) is False:
        closures.loops.clear()
        closures.couplings.clear()
    for row in (*(() if own is False else file.rows("loops")), *file.rows("couplings")):
        part = _loop(row, draft) if row.place.startswith("loops") else _coupling(row, draft)
        if part.name in named:
            raise row.error("", f"a second one is named {part.name!r}. Rename one.", "duplicate-name")
        named.add(part.name)
        closures.of_markup.discard(part.name)
        if isinstance(part, Loop):
            closures.loops[part.name] = part
        else:
            closures.couplings[part.name] = part
    if "joint_order" in file and (named or "actuated" in file):
        raise file.error("joint_order", "with loops, 'actuated' gives the order. Remove this.", "conflict")


def _replace_by_mimics(followers: set[str], draft: Draft) -> None:
    """A mimic takes the place of each loop or coupling of a URDF or MJCF file that ties its joint."""
    closures, carriers = draft.closures, {joint.child: joint for joint in draft.joints.values()}

    def between(*paths: tuple[str, ...]) -> set[str]:
        pairs = (pair for frames in paths for pair in pairwise(frames))
        return {x.name for a, b in pairs for x in {*chain_to(a, carriers)} ^ {*chain_to(b, carriers)}}

    for name in closures.of_markup if followers else ():
        if (loop := closures.loops.get(name)) and followers & between(loop.frames):
            del closures.loops[name]
        x = closures.couplings.get(name)
        if x and followers & {*dict(x.weights), *dict(x.leader_weights), *between(x.frames, x.leader_frames)}:
            del closures.couplings[name]


def read_actuated(file: Section, draft: Draft) -> None:
    """With `[assembly]`. Even with the loops left out, they are the columns of `[transmission]`."""
    movable = draft.movable()
    if "actuated" in file:
        draft.closures.actuate(file.names("actuated", "moving joint", movable))
    assembly = file.keyed_by("assembly", "moving joint", movable)
    draft.closures.assembly |= {name: read_position(assembly, movable[name]) for name in assembly.values}


def _loop(row: Section, draft: Draft) -> Loop:
    row.allow(keys.LOOP).require("frames").items("frames", 2)
    first, second = row.names("frames", "frame", draft.links)
    kind = row.choice("type", _KINDS, "ball")
    if "axis" in row and kind != "hinge":
        raise row.error("axis", f'a {kind} has no axis. Remove it, or write type = "hinge".')
    return Loop(row.text("name", f"{first}-{second}"), (first, second), kind, row.axis((0.0, 0.0, 1.0)))


def _coupling(row: Section, draft: Draft) -> JointCoupling:
    if (key := row.allow(keys.COUPLING).one_of("weights", "frames", required=True)) == "frames":
        row.require("offset")
    own, slopes = _path(row, key, draft), []
    leader: Path = (), ()
    if "leader" in row or "polynomial" in row:
        values = row.require("leader", "polynomial").values["polynomial"]
        if not is_list(values) or not 0 < len(values) <= _HIGHEST_POWER:
            raise row.error("polynomial", f"expected 1 to {_HIGHEST_POWER} factors: of x, x² and so on.")
        leader, slopes = _path(row, "leader", draft), row.quantities("polynomial", len(values), units.NUMBER)
    name = row.text("name", "-".join(own[1] or dict(own[0])))
    offset = row.number("offset", POSITION[slides(own, draft)])
    return polynomial_coupling(name, own, leader, [offset, *slopes])


def _path(row: Section, key: str, draft: Draft) -> Path:
    if key == "frames" or (key == "leader" and is_list(row.values[key])):
        return (), read_frames(row, key, draft)
    return read_weights(row, key, draft.axes()), ()


def loop_tables(model: Model) -> dict[str, list[dict[str, Any]]]:
    """The rows of `[[loops]]` and of `[[couplings]]`."""
    closure, loops, couplings = model.closure or Closure(()), [], []
    for loop in closure.loops:
        axis = {"axis": loop.axis} if loop.kind == "hinge" else {}
        loops.append({"name": loop.name, "frames": loop.frames, "type": loop.kind, **axis})
    for x in moving_couplings(closure.couplings, model):
        table: dict[str, Any] = {"frames": x.frames} if x.frames else {"weights": dict(x.weights)}
        curve = {"leader": x.leader_frames or dict(x.leader_weights), "polynomial": x.polynomial}
        couplings.append({"name": x.name, **table, "offset": x.offset, **(curve if x.polynomial else {})})
    return {"loops": loops, "couplings": couplings}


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
