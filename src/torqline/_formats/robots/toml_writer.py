"""A model as a self-contained robot file, format 1."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

from torqline._base.errors import located
from torqline._base.files import PathLike, print_bytes, replacing
from torqline._formats.robots.draft import Draft, moving_couplings
from torqline._formats.robots.fields import settings_of
from torqline._formats.robots.keys import FRICTION, MOMENTS
from torqline._formats.robots.toml_reader import FORMAT, parse_toml, read_toml, spring_table, tendon_table
from torqline._model.drives import Drive
from torqline._model.errors import ErrorModel
from torqline._model.geometry import Inertia
from torqline._model.loops import Closure
from torqline._model.model import Joint, Model
from torqline._model.schema import stated_keys
from torqline._model.transmission import stated_ratios

_HEADER = "# A Torqline robot file. Numbers without a unit are in SI units and radians."


def write_model(model: Model, path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Writes a file that loads back as `model`, to rounding, or else nothing. It never replaces an input.

    The path "-" is standard output.
    """
    text = _text(model, os.path.dirname(os.path.abspath(path)))
    if path == "-":
        print_bytes(text.encode(errors="replace"))
        return
    with replacing(path, inputs) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace")


def _text(model: Model, folder: str) -> str:
    import tomlkit

    top: dict[str, Any] = {"format": FORMAT, "name": model.name, "gravity": model.gravity}
    if model.shapes and os.path.isabs(model.shapes[0]):
        source, packages, arguments = model.shapes
        packages = {name: _relative(x, folder) for name, x in packages.items()}
        top |= _filled({"shapes": _relative(source, folder), "packages": packages, "arguments": arguments})
    if model.closure:
        top["actuated"] = model.closure.actuated
    elif model.order or [joint.name for joint in model.joints] != _depth_first(model):
        top["joint_order"] = [joint.name for joint in model.named_joints]
    tables = {
        "accepted_inertias": model.accepted_inertias,
        "undriven": model.undriven,
        "left_out": [str(cause) for cause in model.left_out],
        "joints": {joint.name: _joint(joint) for joint in model.joints},
        "links": _filled({link.name: _link(link.inertia) for link in model.links}),
        "drives": {x.name: _drive(replace(x, ratios=stated_ratios(model, x))) for x in model.drives},
        "springs": {spring.name: spring_table(spring) for spring in model.springs},
        "tendons": {tendon.name: tendon_table(tendon) for tendon in model.tendons},
        **loop_tables(model),
        "assembly": assembly_table(model),
        "locked": dict(model.locked_positions),
        "keyframes": {name: _pose_table(model, dict(pose)) for name, pose in model.keyframes},
        "errors": model.errors and _errors(model.errors),
    }
    text = f"{_HEADER}\n\n{tomlkit.dumps(top | _filled(tables))}"
    with located("this model cannot be written as a robot file"):
        read_toml(parse_toml(text), Draft(""))
    return text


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
    """Each joint's position where the loops are closed."""
    home = dict(model.closure.home if model.closure else ())
    if home and model.locked:  # a joint that was locked away from home took the passive ones with it
        from torqline._robot.robot import Robot

        names = model.cut.position_names[len(model.position_names) :]
        home |= zip(names, Robot(model).passive_motion(model.neutral).q.tolist(), strict=True)
    return _pose_table(model, home)


def _pose_table(model: Model, pose: Mapping[str, float]) -> dict[str, Any]:
    """From positions by `position_names`: a number for each joint, or a list for one with several axes."""
    joints = (x for x in model.moving_joints if x.position_names[0] in pose and not x.mimic)
    positions = {joint.name: [pose[name] for name in joint.position_names] for joint in joints}
    return {name: values if values[1:] else values[0] for name, values in positions.items()}


def _relative(path: str, folder: str) -> str:
    """On Windows, no relative path leads to another drive."""
    return (os.path.relpath(path, folder) if path[0] == folder[0] else path).replace(os.sep, "/")


def _depth_first(model: Model) -> list[str]:
    draft = Draft("", {link.name: link.inertia for link in model.links}, dict(model.joint_named))
    return [joint.name for joint in draft.tree()[1]]


def _link(inertia: Inertia) -> dict[str, Any]:
    if inertia == Inertia():
        return {}
    (xx, xy, xz), (_, yy, yz), (_, _, zz) = inertia.about_com
    moments = dict(zip(MOMENTS, (xx, yy, zz, xy, xz, yz), strict=True))
    return {"mass": inertia.mass, "com": inertia.com, "inertia": moments if xy or xz or yz else (xx, yy, zz)}


def _joint(joint: Joint) -> dict[str, Any]:
    table: dict[str, Any] = {"type": joint.kind, "parent": joint.parent, "child": joint.child}
    if any(joint.origin.translation):
        table["xyz"] = joint.origin.translation
    if any(rpy := joint.origin.rpy):
        table["rpy"] = [_angle(_tidy(angle)) for angle in rpy]
    if joint.type.has_axis:
        table["axis"] = joint.axis
    if joint.type.free and (mimic := joint.mimic):
        table["mimic"] = {"joint": mimic.leader, "multiplier": mimic.multiplier, "offset": mimic.offset}
    keys = settings_of(joint)
    for name, value in stated_keys(joint).items():
        if name in keys and not (name == "effort_limit" and joint.effort_range):  # the range gives that
            is_angle = name in ("lower", "upper", "zero_offset") and not joint.type.slides
            table[name] = _angle(value) if is_angle else value
    return table


def _drive(drive: Drive) -> dict[str, Any]:
    (joint, ratio), *others = drive.ratios
    table: dict[str, Any] = {"ratios": dict(drive.ratios)} if others else {"joint": joint, "ratio": ratio}
    table |= {key: getattr(drive, key) for key in FRICTION if getattr(drive, key)}
    parts = {
        "motor": drive.motor,
        "gear": drive.gear,
        **({drive.feed.kind: drive.feed} if drive.feed else {}),
    }
    return table | _filled({kind: stated_keys(part) for kind, part in parts.items()})


def _errors(errors: ErrorModel) -> dict[str, Any]:
    table = asdict(errors)
    joints = {row.pop("name"): row for row in table.pop("joints")}
    return table | {"joints": joints}


def _filled(tables: dict[str, Any]) -> dict[str, Any]:
    return {name: table for name, table in tables.items() if table}


def _tidy(angle: float) -> float:
    """Without the noise that the trip through a rotation matrix adds."""
    return round(angle, 12) if abs(round(angle, 12) - angle) < 3e-16 else angle


def _angle(radians: float) -> float | str:
    """Whole degrees where they are the same angle to rounding."""
    degrees = round(math.degrees(radians)) if math.isfinite(radians) else 0
    if abs(math.radians(degrees) - radians) > 5e-16:
        return radians
    return f"{degrees} deg" if degrees else 0
