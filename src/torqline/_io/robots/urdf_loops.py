"""The tags with which other tools add closed loops and springs to a URDF tree."""

import re
from collections.abc import Iterator

from torqline._base.errors import in_words
from torqline._io.robots.markup import Element

_BETWEEN_LINKS = re.compile(
    r"loop|loop_joint|coupling|constraint|drake:\w+_constraint|drake:(joint|linear_bushing_rpy|linear_spring_damper)"
)


def loop_doubts(robot: Element) -> list[str]:
    """One doubt that names them all, if there are any."""
    found = list(_loop_elements(robot))
    if not found:
        return []
    tags = in_words({f"<{element.tag}>": None for element in found})
    return [
        f"{found[0].place}: the closed loops, constraints or springs of {tags} are left out, so the torques "
        "are those of the open tree. Where one joint only follows another, give it a mimic."
    ]


def _loop_elements(robot: Element) -> Iterator[Element]:
    for element in robot.children:
        if _BETWEEN_LINKS.fullmatch(element.tag):
            yield element
        elif element.tag == "mujoco":
            rules = (
                x for group in element.children if group.tag in ("equality", "tendon") for x in group.children
            )
            yield from (rule for rule in rules if rule.attributes.get("active") != "false")
        elif element.tag == "gazebo":
            yield from (joint for joint in element.all("joint") if joint.all("parent") and joint.all("child"))
