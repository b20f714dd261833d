"""A model as a self-contained robot file, format 1."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from typing import Any

from torqline._base.files import PathLike, print_bytes, replacing
from torqline._base.located import located
from torqline._io.robots.draft import Draft
from torqline._io.robots.fields import FRICTION_KEYS, MOMENT_KEYS, SETTING_KEYS
from torqline._io.robots.rotations import roll_pitch_yaw
from torqline._io.robots.toml_drives import stated_ratios
from torqline._io.robots.toml_loops import assembly_table, loop_tables
from torqline._io.robots.toml_reader import FORMAT, parse_toml, read_toml
from torqline._io.robots.toml_springs import spring_table, tendon_table
from torqline._model.drives import Drive
from torqline._model.geometry import Inertia
from torqline._model.model import WITH_AXIS, Joint, Model

_HEADER = "# A Torqline robot file. Numbers without a unit are in SI units and radians."
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f\x7f]')


def write_model(model: Model, path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Writes a file that loads back as `model`, to rounding, or else nothing. It never replaces an input.

    The path "-" is standard output.
    """
    text = _text(model)
    if path == "-":
        print_bytes(text.encode(errors="replace"))
        return
    with replacing(path, inputs) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace")


def _text(model: Model) -> str:
    top: dict[str, Any] = {"format": FORMAT, "name": model.name, "gravity": model.gravity}
    if model.closure:
        top["actuated"] = model.closure.actuated
    elif model.order or [joint.name for joint in model.joints] != _depth_first(model):
        top["joint_order"] = [joint.name for joint in model.named_joints]
    if model.accepted_inertias:
        top["accepted_inertias"] = model.accepted_inertias
    if model.left_out:
        top["left_out"] = model.left_out
    blocks = [_HEADER, _block((), top), _block(("links", model.links[0].name), _link(model.links[0].inertia))]
    for joint in model.joints:
        blocks.append(_block(("joints", joint.name), _joint(joint)))
        blocks.append(_block(("links", joint.child), _link(model.link_named[joint.child].inertia)))
    for drive in model.drives:
        blocks.append(
            _block(("drives", drive.name), _drive(replace(drive, ratios=stated_ratios(model, drive))))
        )
        blocks.append(_block(("drives", drive.name, "motor"), _stated(drive.motor)))
        blocks.append(_block(("drives", drive.name, "gear"), _stated(drive.gear)))
        if drive.feed:
            sheet = {key: x for key, x in _stated(drive.feed).items() if key != "kind"}
            blocks.append(_block(("drives", drive.name, drive.feed.kind), sheet))
    blocks += [_block(("springs", spring.name), spring_table(spring)) for spring in model.springs]
    blocks += [_block(("tendons", tendon.name), tendon_table(tendon)) for tendon in model.tendons]
    blocks += [f"[[{key}]]\n{_block((), table)}" for key, table in loop_tables(model)]
    blocks.append(_block(("assembly",), assembly_table(model)))
    text = "\n\n".join(filter(None, blocks)) + "\n"
    with located("this model cannot be written as a robot file"):
        read_toml(parse_toml(text), Draft(""))
    return text


def _depth_first(model: Model) -> list[str]:
    draft = Draft("", {link.name: link.inertia for link in model.links}, dict(model.joint_named))
    return [joint.name for joint in draft.tree()[1]]


def _link(inertia: Inertia) -> dict[str, Any]:
    if inertia == Inertia():
        return {}
    (xx, xy, xz), (_, yy, yz), (_, _, zz) = inertia.about_com
    moments = dict(zip(MOMENT_KEYS, (xx, yy, zz, xy, xz, yz), strict=True))
    return {"mass": inertia.mass, "com": inertia.com, "inertia": moments if xy or xz or yz else (xx, yy, zz)}


def _joint(joint: Joint) -> dict[str, Any]:
    table: dict[str, Any] = {"type": joint.kind, "parent": joint.parent, "child": joint.child}
    if any(joint.origin.translation):
        table["xyz"] = joint.origin.translation
    if any(rpy := roll_pitch_yaw(joint.origin.rotation)):
        table["rpy"] = [_angle(_tidy(angle)) for angle in rpy]
    if joint.kind in WITH_AXIS:
        table["axis"] = joint.axis
    if joint.kind == "fixed":
        return table
    if mimic := joint.mimic:
        table["mimic"] = {"joint": mimic.leader, "multiplier": mimic.multiplier, "offset": mimic.offset}
    for key, value in _stated(joint).items():
        if key in ("lower", "upper") and joint.kind not in ("revolute", "prismatic"):
            continue
        if key == "effort_limit" and joint.effort_range:  # it follows from the range
            continue
        if key in SETTING_KEYS:
            is_angle = key in ("lower", "upper", "zero_offset") and joint.kind != "prismatic"
            table[key] = _angle(value) if is_angle else value
    return table


def _drive(drive: Drive) -> dict[str, Any]:
    (joint, ratio), *others = drive.ratios
    table: dict[str, Any] = {"ratios": dict(drive.ratios)} if others else {"joint": joint, "ratio": ratio}
    return table | {key: value for key in FRICTION_KEYS if (value := getattr(drive, key))}


def _stated(record: Any) -> dict[str, Any]:
    """The fields of a dataclass that differ from their defaults."""
    return {x.name: value for x in fields(record) if (value := getattr(record, x.name)) != x.default}


def _tidy(angle: float) -> float:
    """Without the noise that the trip through a rotation matrix adds."""
    return round(angle, 12) if abs(round(angle, 12) - angle) < 3e-16 else angle


def _angle(radians: float) -> float | str:
    """Whole degrees where they are the same angle to rounding."""
    degrees = round(math.degrees(radians)) if math.isfinite(radians) else 0
    if abs(math.radians(degrees) - radians) > 5e-16:
        return radians
    return f"{degrees} deg" if degrees else 0


def _block(path: tuple[str, ...], table: Mapping[str, Any]) -> str:
    lines = [f"{key} = {_value(value)}" for key, value in table.items()]
    if lines and path:
        lines.insert(0, f"[{'.'.join(map(_key, path))}]")
    return "\n".join(lines)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: Any) -> str:
    """TOML on one line, so that a vector reads as a vector."""
    if isinstance(value, str):
        return '"' + _NEEDS_ESCAPE.sub(lambda match: f"\\u{ord(match[0]):04x}", value) + '"'
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_key(key)} = {_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    return repr(float(value) + 0.0).removesuffix(".0")
