"""SDF to a draft. Every joint is at zero where the file draws it, and no mesh is opened."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from torqline._base.errors import listed, located, unknown_name
from torqline._formats.robots.declarations import ONE_AXIS, STATE_IT, Declarations, End
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.gazebo import axis_frame, axis_of, read_axis, read_link, travel_of
from torqline._formats.robots.markup import XACRO_FIX, Element, is_set
from torqline._formats.robots.sdf.frames import Frames, Part, Scope
from torqline._formats.robots.sdf.links import inertia_of
from torqline._formats.robots.sdf.tree import KINDS, Edge, tree_of
from torqline._formats.robots.urdf_extensions import read_extensions, refuse_others
from torqline._model.geometry import Inertia, Transform, Vector3, vector3
from torqline._model.loops import JointCoupling, summed
from torqline._model.model import Joint, unused

_WORLD_GRAVITY = (0.0, 0.0, -9.8)  # a world's default
_MAX_DOUBTS = 50
_AXIS = "xyz dynamics limit mimic use_parent_model_frame initial_position"
# The children and attributes, in any version, of the elements that bear on dynamics. Simulators ignore all others.
_SPECIFIED = {
    tag: frozenset(words.split())
    for tag, words in {
        "model": "@name @namespace @canonical_link @placement_frame pose static self_collide allow_auto_disable "
        "enable_wind frame link joint model include plugin gripper model_state ros2_control",
        "include": "@merge uri name namespace pose static placement_frame plugin model_state",
        "link": "@name pose inertial gravity enable_wind self_collide kinematic must_be_base_link velocity_decay "
        "frame collision visual sensor projector audio_sink audio_source battery light particle_emitter",
        "inertial": "@auto pose frame mass inertia density auto_inertia_params fluid_added_mass",
        "inertia": "ixx ixy ixz iyy iyz izz",
        "joint": "@name @type pose frame parent child axis axis2 physics sensor gearbox_ratio "
        "gearbox_reference_body thread_pitch screw_thread_pitch",
        "axis": _AXIS,
        "axis2": _AXIS,
        "xyz": "@expressed_in",
        "dynamics": "damping friction spring_stiffness spring_reference",
        "limit": "lower upper effort velocity stiffness dissipation",
        "mimic": "@joint @axis multiplier offset reference",
        "frame": "@name @attached_to pose",
        "pose": "@relative_to @frame @degrees @rotation_format",
    }.items()
}
_SINGLE = {
    "pose",
    "inertial",
    "mass",
    "inertia",
    "parent",
    "child",
    "axis",
    "axis2",
    "xyz",
    "limit",
    "dynamics",
}


class Reader:
    """Finds the robot in the file. `names` are what it calls its links, frames and joints, by their scoped names."""

    def __init__(self, path: Path, root: Element, packages: Mapping[str, Path]) -> None:
        self.frames, self.draft = Frames(path, root, packages), Draft("")
        self.tree = tree = tree_of(self.frames, self.draft)
        models = list(dict.fromkeys(x.name.partition("::")[0] for x in tree.links if not x.scope.is_static))
        self.draft.name = models[0] if len(models) == 1 else self.frames.world.element.get("name", "robot")
        self.models = [x for x in self.frames.models if x[1].prefix.partition("::")[0] in ("", *models)]
        links, stated = {self.frames.world, *tree.links}, self.frames.parts.values()
        self.named_frames = [
            x for x in stated if x.element.tag == "frame" and self.frames.link_of(x) in links
        ]
        # A part keeps its own name, as in a log, unless another has it too.
        parts = (*tree.links, *self.named_frames, *(x.joint for x in (*tree.edges, *tree.gearboxes)))
        bare = {x.name: x.name.removeprefix(x.scope.prefix) for x in parts}
        counts, shared = Counter(bare.values()), f"{models[0]}::" if len(models) == 1 else ""
        self.names = {x: name if counts[name] == 1 else x.removeprefix(shared) for x, name in bare.items()}
        if len(set(self.names.values())) < len(bare):
            self.names = {x: x for x in bare}
        self.names[""] = unused("world", self.names.values())
        self.taken = set(self.names.values())
        self.axes: dict[tuple[Part, str], str] = {}  # our joints, by SDF's joint and the tag of its axis
        self.doubted: set[str] = set()

    def read(self, loops: bool, springs: bool) -> Draft:
        """`loops` and `springs` say whether those are wanted."""
        draft, tree, world = self.draft, self.tree, self.frames.world.element
        if world.tag == "world":
            holder = world if world.all("gravity") else world.part("physics")  # where it was before SDF 1.6
            draft.gravity = vector3(holder.flattened().numbers("gravity", 3) or _WORLD_GRAVITY)
        self.add_links()
        edges = [x for x in tree.edges if loops or not x.is_cut]
        ends = {edge: self.add_joint(edge) for edge in edges}
        file = Declarations(draft, loops, springs)
        for part in (*tree.links, *self.named_frames, *(edge.joint for edge in edges)):
            self.check(part.element, file)
        for link in tree.links:
            read_link(link.element, file)
        for (joint, tag), name in self.axes.items():
            with file.or_left_out():
                self.read_dynamics(joint, joint.element.part(tag), name, file)
        for edge in (x for x in edges if x.is_cut):
            is_ball = edge.type == "ball" and (edge.joint, "axis") not in self.axes
            named = replace(edge.joint.element, attributes={"name": self.names[edge.joint.name]})
            file.add_loop(named, ends[edge], "ball" if is_ball else "weld")
        for edge in tree.gearboxes if loops else ():
            with file.or_left_out():
                self.add_gearbox(edge, file)
        self.read_models(file)
        for joint in (x.joint for x in edges if x.frames[1] is x.joint):  # in SDF, a joint is a frame too
            if (name := self.names[joint.name]) not in draft.links:
                draft.add_marker(name, *self.end(self.frames.link_of(joint), joint))
        return draft

    def new_name(self, wanted: str) -> str:
        self.taken.add(name := unused(wanted, self.taken))
        return name

    def end(self, link: Part, frame: Part) -> End:
        return self.names[link.name], self.frames.between(link, frame)

    def weld(self, part: Part, link: str, origin: Transform, joint: str = "") -> str:
        name = joint or self.new_name(f"{self.names[part.name]}_mount")
        self.draft.joints[name] = Joint(name, "fixed", link, self.names[part.name], origin)
        return name

    def add_links(self) -> None:
        """With the frames, and the welds of all that stands in the world with no joint."""
        draft, frames, assumed = self.draft, self.frames, []
        draft.links = {self.names[x.name]: Inertia() for x in (frames.world, *self.named_frames)}
        for link in self.tree.links:
            draft.links[name := self.names[link.name]] = Inertia()
            if link.scope.is_static:
                self.weld(link, *self.end(frames.world, link))
                continue
            with located(f"link {name!r}"):
                draft.links[name], is_default = inertia_of(link, frames, draft)
            assumed += [name] * is_default
        if assumed:
            cause = f"the mass or inertia of {listed(assumed)} is not stated, so it is SDF's default of 1."
            draft.doubt("assumed", cause, "State both. For a massless link, use a <frame>.")
        # A lone base has the name of a URDF's floating base.
        only = unused("base", {self.names[x.joint.name] for x in self.tree.edges})
        for base in self.tree.bases:
            name = self.new_name(f"{self.names[base.name]}_base") if self.tree.bases[1:] else only
            draft.stands.append(self.weld(base, *self.end(frames.world, base), name))
        for frame in self.named_frames:
            self.weld(frame, *self.end(frames.link_of(frame), frame))

    def add_joint(self, edge: Edge) -> tuple[End, End]:
        """Returns the joint's frame on each side. A cut joint moves a massless link, for a loop to weld to its child.

        So it keeps its name, friction, spring and motor. A reversed joint turns the other way, so it keeps its q.
        """
        draft, joint, name = self.draft, edge.joint, self.names[edge.joint.name]
        (near, far), (first, second) = edge.links, edge.frames
        tags = ["axis", "axis2"] if edge.type in ("universal", "revolute2") else ["axis"]
        if edge.type == "fixed" or (edge.is_cut and edge.type == "ball" and not joint.element.all("axis")):
            self.doubt_if_locked(edge)
            if not edge.is_cut:
                self.weld(far, *self.end(near, far), name)
            return self.end(near, first), self.end(far, second)
        kind, offset = KINDS.get(edge.type, "planar"), self.frames.between(far, second)
        if edge.is_reversed and edge.type in ("ball", "planar"):
            cause = (
                f"the child of joint {name!r} is nearer the base, so its q is the parent's pose in the child."
            )
            draft.doubt("assumed", cause, "Swap them.", joint.element.place)
        if not (edge.is_cut or edge.type in ("ball", "planar") or any(offset.translation)):
            first, second, offset = far, far, Transform()  # the link's own frame will do
        is_own = offset == Transform() and not edge.is_cut
        last = self.names[far.name] if is_own else self.new_name(f"{name}_axis")
        (parent, origin), sign = self.end(near, first), -1 if edge.is_reversed else 1
        children = [*(self.new_name(f"{name}_cross") for _ in tags[1:]), last]
        for tag, child in zip(tags[::sign], children, strict=True):
            own = self.axes[joint, tag] = self.new_name(f"{name}_{tags.index(tag) + 1}") if tags[1:] else name
            made = Joint(
                own, kind, parent, child, origin, lead=_lead(joint.element) if kind == "helical" else 0.0
            )
            if made.type.single_axis:
                made = replace(made, axis=vector3(np.multiply(sign, self.axis(joint, tag, second)) + 0.0))
                travel = (None, None) if edge.type == "continuous" else travel_of(joint.element.part(tag))
                if travel != (None, None):
                    made = made.with_travel(*travel)
            draft.links.setdefault(child, Inertia())
            draft.joints[own], parent, origin = made, child, Transform()
        if not (is_own or edge.is_cut):
            self.weld(far, last, self.frames.between(second, far))
        return (last, Transform()), self.end(far, second)

    def doubt_if_locked(self, edge: Edge) -> None:
        """Some exporters write a range of zero where it is not known. Gazebo locks the joint all the same."""
        element = edge.joint.element
        limit = element.part("axis", "limit").flattened()
        if edge.type == "fixed" and element.get("type") != "fixed" and 0 < (limit.bound("effort") or 0) < 1e9:
            cause = f"joint {self.names[edge.joint.name]!r} has a range of zero, so it is fixed."
            self.doubt("assumed", element, cause, "If it moves, state its range.")

    def axis(self, joint: Part, tag: str, frame: Part) -> Vector3:
        """In `frame`."""
        axis = joint.element.part(tag)
        name = axis.part("xyz").get("expressed_in")
        if joint.scope.version < (1, 7):
            name = "__model__" if joint.scope.version < (1, 5) else axis_frame(axis)
        elif name != axis_frame(axis):
            cause = "<use_parent_model_frame> is ignored since SDF 1.7."
            self.doubt("ignored", axis, cause, 'Write <xyz expressed_in="__model__">.')
        stated = self.frames.find(name, joint.scope, axis) if name else joint
        return axis_of(axis, self.frames.between(frame, stated))

    def read_dynamics(self, joint: Part, axis: Element, name: str, file: Declarations) -> None:
        given, limit = joint.element.flattened(), axis.part("limit").flattened()
        read_axis(name, axis, axis.part("dynamics").flattened(), file)
        file.tighten(limit, name, "acceleration", None, limit.bound("drake:acceleration"))
        if rotor := given.number("drake:rotor_inertia") * given.number("drake:gear_ratio", 1) ** 2:
            self.draft.change(name, armature=rotor)
            self.draft.rotors[name] = rotor
        for mimic in (*axis.all("mimic"), *joint.element.all("drake:mimic")):
            leader = self.frames.joints.get(joint.scope.prefix + mimic.required("joint"))
            known = self.names.get(leader.name, "") if leader else mimic.get("joint")
            rule = replace(mimic, attributes=mimic.attributes | mimic.flattened().attributes)
            known = self.axes.get((leader, mimic.get("axis", "axis")), known) if leader else known
            file.add_mimic(rule, name, known, rule.number("reference"))
        if damping := given.numbers("drake:damping", 3):
            file.add_friction(name, min(damping), 0.0)
            if len(set(damping)) > 1:
                raise given.unmodelled(f"the damping of joint {name!r} differs by axis.", ONE_AXIS)
        if not self.draft.joints[name].type.single_axis:
            file.tighten(limit, name, "position", *travel_of(axis))

    def add_gearbox(self, edge: Edge, file: Declarations) -> None:
        """θ₂ + ratio · θ₁ = 0, for the parent's turn about `axis` and the child's about `axis2`."""
        joint, name = edge.joint, self.names[edge.joint.name]
        reference = self.frames.link_of(self.frames.named(joint, "gearbox_reference_body"))
        if reference.name not in self.names:
            raise joint.element.error(unknown_name("link", reference.name, self.draft.links))
        start, ratio = self.names[reference.name], joint.element.flattened().number("gearbox_ratio", 1.0)
        above, terms = file.between(file.root, start), []
        for link, tag, factor in zip(edge.links, ("axis", "axis2"), (ratio, 1.0), strict=True):
            direction = self.axis(joint, tag, self.frames.world)
            for hinge in (x for x in file.between(start, self.names[link.name]) if not x.type.slides):
                cosine = np.dot(file.pose(hinge.child, {}).rotation, hinge.axis) @ direction
                if not hinge.type.single_axis or abs(cosine) < 1 - 1e-5:
                    cause = (
                        f"gearbox {name!r} measures an angle across {hinge.name!r}, which has another axis."
                    )
                    raise joint.element.unmodelled(cause, STATE_IT)
                terms.append((hinge.name, factor * math.copysign(1, -cosine if hinge in above else cosine)))
        self.draft.closures.couplings[name] = JointCoupling(name, summed(terms))

    def read_models(self, file: Declarations) -> None:
        """Plugins, ros2_control and Drake's forces mean what they do in a URDF."""
        plugins, others = list[Element](), list[Element]()
        for model, scope in self.models:
            self.check(model, file)
            for element in model.children:
                if element.tag == "plugin":
                    plugins.append(self.renamed(element, scope))
                elif element.tag.startswith(("drake:", "ros2_control")) and element.tag != "drake:joint":
                    others.append(self.renamed(element, scope))
                elif element.tag == "experimental:params":
                    file.leave_out(
                        element, f"the changes of <{element.tag}> are not read.", "Run: gz sdf -p FILE"
                    )
                elif element.tag in ("state", "model_state") and element.children:
                    self.doubt(
                        "ignored", element, f"<{element.tag}> is ignored: a model is where its pose says."
                    )
        controllers = (x for x in plugins if "control" in x.get("filename").lower())
        file.motors += [x.text for plugin in controllers for x in plugin.all("joint_name")]
        read_extensions(Element("robot", {}, 1, [Element("gazebo", {}, 1, plugins), *others]), file)
        if self.draft.closures and self.draft.closures.actuated is None:
            self.actuate_by_effort(file)

    def actuate_by_effort(self, file: Declarations) -> None:
        """If only some of the joints in loops have an effort limit, those have the motors."""
        closures, movable = self.draft.closures, self.draft.movable()
        file = Declarations(self.draft, file.loops, file.springs)  # the loops have added frames
        tied = {x.name for loop in closures.loops.values() for x in file.between(*loop.frames)}
        tied |= {name for coupling in closures.couplings.values() for name, _ in coupling.weights}
        rated = {
            x: bool(movable[x].effort_limit) for x in tied & movable.keys() if movable[x].type.single_axis
        }
        if len(set(rated.values())) > 1:
            names = (x.name for x in file.joints if x.name in movable)
            closures.actuate([x for x in names if rated.get(x, x not in tied)], assumed=True)

    def renamed(self, element: Element, scope: Scope) -> Element:
        """With our names for its links and joints, and Drake's values as attributes."""
        text, attributes = self.names.get(scope.prefix + element.text, element.text), dict(element.attributes)
        if element.tag == "joint" and (name := attributes.get("name")):
            attributes["name"] = self.names.get(scope.prefix + name, name)
        elif element.tag.startswith("drake:") and element.text:
            attributes |= {"name": text, "value": text}
        children = [self.renamed(x, scope) for x in element.children]
        return replace(element, attributes=attributes, children=children, text=element.text and text)

    def doubt(self, code: str, element: Element, cause: str, fix: str = "") -> None:
        if cause not in self.doubted and len(self.doubted) < _MAX_DOUBTS:
            self.doubted.add(cause)
            self.draft.doubt(code, cause, fix, element.place)

    def check(self, element: Element, file: Declarations) -> None:
        """Doubts what SDF does not have here, such as a misspelling or URDF's tags, and refuses such a force."""
        if not (known := _SPECIFIED.get(tag := element.tag)):
            return
        for key in element.attributes:
            if f"@{key}" not in known and ":" not in key:
                self.doubt("ignored", element, f"SDF has no {key!r} in <{tag}>, so it is ignored.")
        in_radians = tag == "pose" and len(element.text.split()) == 6 and not is_set(element.get("degrees"))
        if in_radians and max(map(abs, element.values(6)[3:])) > 10:
            cause = "this <pose> looks like degrees, but is read as radians."
            self.doubt("likely-degrees", element, cause, 'Write <pose degrees="true">.')
        counts = Counter(x.tag for x in element.children)
        for child in element.children:
            if child.tag.startswith("xacro:"):
                raise child.error(f"<{child.tag}> is not expanded.", XACRO_FIX, "unexpanded-xacro")
            if child.tag not in known:
                refuse_others([child] if tag in ("model", "link") else child.descendants(), file)
                if ":" not in child.tag:
                    self.doubt("ignored", child, f"SDF has no <{child.tag}> in <{tag}>, so it is ignored.")
            elif counts[child.tag] > 1 and child.tag in _SINGLE:
                self.doubt("ignored", element, f"a second <{child.tag}> in <{tag}> is ignored.")
            elif child.tag not in ("model", "link", "joint", "frame"):  # these are checked if they are used
                self.check(child, file)


def _lead(joint: Element) -> float:
    """In m a turn. The older `thread_pitch` is in rad/m, and positive for a left-handed thread."""
    given = joint.flattened()
    lead = given.number("screw_thread_pitch", given.number("drake:screw_thread_pitch", math.nan))
    if math.isnan(lead):
        pitch = given.number("thread_pitch", -math.tau)
        lead = -math.tau / pitch if pitch else 0.0
    if not lead:
        raise joint.error(
            "the pitch of this screw is zero.", "State its <screw_thread_pitch>.", "out-of-range"
        )
    return lead
