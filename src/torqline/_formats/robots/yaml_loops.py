"""The YAML file beside a URDF that names its loops and motors, as example-parallel-robots writes it."""

import os
import re
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np

from torqline._base.errors import TorqlineError, located
from torqline._formats.robots.declarations import (
    ONE_AXIS,
    split_universal,
)
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.fields import Section, is_list
from torqline._formats.robots.sources import read_text
from torqline._model.loops import Loop, LoopKind
from torqline._model.model import Joint, unused

_KEYS = ("closed_loop", "type", "name_mot", "joint_name", "joint_type")
_KINDS: dict[str, LoopKind] = {"3d": "ball", "3D": "ball", "6d": "weld", "6D": "weld"}
_JOINT_TYPES = ("SPHERICAL", "FIXED", *(f"UJOINT_{x}{y}" for x, y in permutations("XYZ", 2)))


def yaml_beside(urdf: Path) -> Path | None:
    """robot.yaml or robot.yml for robot.urdf, if it lists loops or motors. Any other is none of ours."""
    for path in (urdf.with_suffix(".yaml"), urdf.with_suffix(".yml")):
        with located(path.name):
            if path.is_file() and _lists_loops(path):
                return path
    return None


def _lists_loops(path: Path) -> bool:
    text = ""
    try:
        text = read_text(path)
        values = _parsed(text).values if "closed_loop" in text or "name_mot" in text else {}
    except TorqlineError:
        if not os.access(path, os.R_OK):
            raise
        return bool(re.search(r"^(name_mot *:|closed_loop *:\s*[-\[])", text, re.MULTILINE))
    return "name_mot" in values or is_list(values.get("closed_loop"))


def read_yaml_loops(path: Path, draft: Draft) -> None:
    with located(path.name):
        file = _parsed(read_text(path)).allow(_KEYS).require("closed_loop", "name_mot")
        # A joint's name stands for its child's frame.
        frames = {name: joint.child for name, joint in draft.joints.items()} | {x: x for x in draft.links}
        for row in _rows(file, "closed_loop", "type", "6d"):
            row.items("closed_loop", 2)
            first, second = row.names("closed_loop", "link or joint", frames)
            name = unused(f"{first}-{second}", draft.closures.loops)
            kind = row.choice("type", _KINDS, "")
            draft.closures.loops[name] = Loop(name, (frames[first], frames[second]), kind)
        for row in _rows(file, "joint_name", "joint_type"):
            joint = draft.joints[row.name("joint_name", "joint", draft.joints)]
            _retype(joint, row.name("joint_type", "joint type", _JOINT_TYPES), draft, path.name)
        draft.closures.actuate(file.names("name_mot", "moving joint", draft.movable()))


def _parsed(text: str) -> Section:
    """Lists, maps and text only, so no tag runs."""
    import yaml

    try:
        if any(isinstance(x, yaml.AliasToken) for x in yaml.scan(text)):  # they can nest without bound
            raise TorqlineError("aliases (*name) are not read. Write the values out.", code="bad-syntax")
        values = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", "it cannot be parsed")
        place, fix = f"line {mark.line + 1}" if mark else "", "Check the indentation and brackets."
        raise TorqlineError(f"broken YAML ({cause}).", code="bad-syntax", fix=fix, place=place) from None
    if not isinstance(values, dict):
        raise TorqlineError("expected keys and values, such as closed_loop, type and name_mot.")
    return Section(values)


def _rows(file: Section, key: str, other: str, default: str = "") -> list[Section]:
    """The entries of two lists, side by side."""
    if not is_list(first := file.values.get(key, [])):
        raise file.error(key, "expected a list in brackets.")
    if first and not default:
        file.require(other)
    second = file.items(other, len(first)) if other in file else [default] * len(first)
    pairs = enumerate(zip(first, second, strict=True), start=1)
    return [Section({key: x, other: y}, f"entry {number}", " of ") for number, (x, y) in pairs]


def _retype(joint: Joint, kind: str, draft: Draft, source: str) -> None:
    """URDF has no ball or universal joint, so the YAML file says which of its hinges stand for them.

    Each new axis takes the hinge's friction, rotor, effort and speed. Only its own axis can take its range.
    """
    name, made = joint.name, f"{source} makes joint {joint.name!r} {kind}"
    if kind == "FIXED":
        draft.joints[name] = joint.locked_at()
        return
    springs = [x.name for x in draft.springs.values() if name in dict(x.joints)]
    couplings = [x.name for x in draft.closures.couplings.values() if name in dict(x.weights)]
    followers = [x for x in draft.joints.values() if x.mimic and name in (x.name, x.mimic.leader)]
    if springs or couplings or followers:
        draft.leave_out(f"{made}, so its spring, mimic or coupling has no axis to act on.", ONE_AXIS)
    draft.springs = {key: x for key, x in draft.springs.items() if key not in springs}
    draft.closures.couplings = {key: x for key, x in draft.closures.couplings.items() if key not in couplings}
    draft.joints |= {x.name: replace(x, mimic=None) for x in followers}
    draft.joints[name] = replace(joint, kind="spherical", lower=None, upper=None, mimic=None, zero_offset=0.0)
    hinges = [] if kind == "SPHERICAL" else split_universal(draft, name, kind[-2:])
    if joint.lower is None and joint.upper is None:
        return
    for hinge in hinges:
        if abs(sign := float(np.dot(hinge.axis, joint.axis))) > 1 - 1e-9:
            ends = [x and x * round(sign) for x in (joint.lower, joint.upper)][:: round(sign)]
            draft.joints[hinge.name] = replace(hinge, kind="revolute", lower=ends[0], upper=ends[1])
            return
    draft.doubt("ignored", f"{made}, so the range of the hinge that stood for it does not hold.")
