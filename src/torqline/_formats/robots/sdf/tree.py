"""From an SDF file's graph of links and joints to a tree: what is the robot, its base, and where its loops are cut."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from torqline._base.errors import TorqlineError, listed, unknown_name
from torqline._formats.robots.declarations import ONE_AXIS
from torqline._formats.robots.draft import Draft, check_joint_count
from torqline._formats.robots.gazebo import travel_of
from torqline._formats.robots.markup import is_set
from torqline._formats.robots.sdf.frames import Frames, Part

# Ours, by SDF's. A joint with two axes becomes two hinges, and a gearbox a coupling.
KINDS = {
    "fixed": "fixed",
    "revolute": "continuous",
    "continuous": "continuous",
    "prismatic": "prismatic",
    "screw": "helical",
    "ball": "spherical",
    "universal": "continuous",
    "revolute2": "continuous",
    "gearbox": "",
}


@dataclass(eq=False)
class Edge:
    """A joint. Its pairs hold the parent's entry first, or that of the link nearer the base if it `is_reversed`."""

    joint: Part
    type: str  # SDF's
    links: tuple[Part, Part]
    frames: tuple[Part, Part]  # on those links, where they meet at q = 0
    is_reversed: bool = False
    is_cut: bool = False


@dataclass
class Piece:
    """Links that joints hold together."""

    links: list[Part] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)

    @property
    def moves(self) -> bool:
        return any(edge.type != "fixed" for edge in self.edges)


@dataclass
class Tree(Piece):
    """The pieces that are the robot, with their links and joints in the order of the text."""

    bases: list[Part] = field(default_factory=list)  # of the pieces that no joint holds to the world
    gearboxes: list[Edge] = field(default_factory=list)


def tree_of(frames: Frames, draft: Draft) -> Tree:
    check_joint_count(sum(x.element.get("type") != "fixed" for x in frames.joints.values()))
    joints = [_edge(joint, frames) for joint in frames.joints.values() if not joint.scope.is_static]
    edges = [x for x in (*joints, *_detachable(frames)) if x.type != "gearbox" and _can_move(x, frames)]
    pieces = _robot(_pieces(edges, frames), frames, draft)
    kept = {link for piece in pieces for link in piece.links}
    tree = Tree([x for x in frames.parts.values() if x in kept and x is not frames.world])
    tree.edges = [x for x in edges if x.links[0] in kept]
    tree.gearboxes = [x for x in joints if x.type == "gearbox" and kept.issuperset(x.links)]
    for piece in pieces:
        held = [x for x in piece.links if x is frames.world or x.scope.is_static]
        tree.bases += [] if held else [_base(piece, frames)]
        _orient(piece, held or tree.bases[-1:])
    bases = set(tree.bases)
    tree.bases = [x for x in tree.links if x in bases]
    return tree


def _edge(joint: Part, frames: Frames) -> Edge:
    element, kind = joint.element, joint.element.required("type").strip().lower()
    if element.tag == "drake:joint" and kind != "planar":
        raise element.unmodelled(f"Drake's {kind} joint is not read.", ONE_AXIS)
    if element.tag == "joint" and kind not in KINDS:
        raise element.error(unknown_name("joint type", kind, KINDS))
    parent, child = (frames.named(joint, element.tag.replace("joint", x)) for x in ("parent", "child"))
    links = frames.link_of(parent), frames.link_of(child)
    if links[0] is links[1] is not frames.world:
        cause = f"joint {element.get('name')!r} joins link {links[0].element.get('name')!r} to itself."
        raise element.error(cause, "Check its parent and child.", "not-a-tree")
    if kind in ("revolute", "prismatic") and travel_of(element.part("axis")) == (0, 0):
        kind = "fixed"  # as files had to write it before SDF 1.5
    return Edge(joint, kind, links, (parent, child) if kind == "planar" else (joint, joint))


def _detachable(frames: Frames) -> list[Edge]:
    """A DetachableJoint starts attached, so it is a fixed joint. One whose child is not here stays a plugin."""
    edges = []
    for model, scope in frames.models:
        for plugin in (x for x in model.all("plugin") if x.all("child_model") and not scope.is_static):
            given = plugin.flattened()
            other, name = given.get("child_model"), given.get("child_link")
            starts = [scope.prefix] if other == "__model__" else [f"{scope.prefix}{other}::", f"{other}::"]
            if child := next((frames.parts[x + name] for x in starts if x + name in frames.parts), None):
                parent = frames.find(given.required("parent_link"), scope, plugin)
                joint = Part(f"{child.name}_detachable", replace(plugin, children=[]), scope)
                edges.append(
                    Edge(joint, "fixed", (frames.link_of(parent), frames.link_of(child)), (child, child))
                )
                model.children = [x for x in model.children if x is not plugin]
    return edges


def _can_move(edge: Edge, frames: Frames) -> bool:
    parent, child = (x is frames.world or x.scope.is_static for x in edge.links)
    if child and not parent and edge.links[1] is not frames.world:
        cause = (
            f"the child of joint {edge.joint.element.get('name')!r} is in a static model, so it cannot move."
        )
        raise edge.joint.element.error(cause, "Give that model <static>false</static>.", "conflict")
    return not (parent and child)


def _pieces(edges: list[Edge], frames: Frames) -> list[Piece]:
    """Kruskal's algorithm, which also marks each joint that closes a loop: if it can, a link's second parent."""
    merged = {x: frames.world for edge in edges for x in edge.links if x.scope.is_static}

    def head(link: Part) -> Part:
        while link in merged:
            merged[link] = merged.get(merged[link], merged[link])  # this halves the path
            link = merged[link]
        return link

    carriers = {edge.links[1]: edge for edge in reversed(edges)}

    def reluctance(edge: Edge) -> tuple[bool, bool]:
        must_cut = edge.joint.element.part("physics", "simbody", "must_be_loop_joint").text
        return is_set(must_cut), carriers[edge.links[1]] is not edge

    for edge in sorted(edges, key=reluctance):
        first, second = map(head, edge.links)
        edge.is_cut = first is second
        if not edge.is_cut:
            merged[second] = first
    pieces: dict[Part, Piece] = defaultdict(Piece)
    joined = {link for edge in edges for link in edge.links}
    for part in frames.parts.values():
        if part in joined or (part.element.tag == "link" and not part.scope.is_static):
            pieces[head(part)].links.append(part)
    for edge in edges:
        pieces[head(edge.links[0])].edges.append(edge)
    return list(pieces.values())


def _robot(pieces: list[Piece], frames: Frames, draft: Draft) -> list[Piece]:
    """The largest piece of each model. A world's models with no moving joint are only scenery."""
    any_moves = any(piece.moves for piece in pieces)
    if frames.not_found and not any_moves:
        raise frames.not_found[0]
    for missing in (x.diagnostic for x in frames.not_found):
        draft.doubt(missing.code, f"{missing.cause} It is left out of the world.", missing.fix, missing.place)
    if not pieces and any(scope.is_static for _, scope in frames.models):
        raise TorqlineError("a static model cannot move.", code="nothing-moves", fix="Remove its <static>.")
    if not pieces:
        raise TorqlineError(
            "there is no <model> with a <link>. Give the file with the links.", code="no-links"
        )
    kept, models = [], set[str]()
    for piece in sorted(pieces, key=lambda x: (x.moves, len(x.links)), reverse=True):
        own = {x.name.partition("::")[0] for x in piece.links}
        if own & models:
            names = listed(x.element.get("name") for x in piece.links if x is not frames.world)
            cause, place = f"no joint holds {names} to the rest of its model.", piece.links[-1].element.place
            draft.leave_out(cause, "Add the joint, or remove the link.", place, "not-a-tree")
        elif piece.moves or not any_moves:
            kept.append(piece)
            models |= own
    return kept


def _base(piece: Piece, frames: Frames) -> Part:
    """The link that says it is; or else the only one that is no joint's child; or else the model's canonical link."""
    children = {edge.links[1] for edge in piece.edges}
    stated = [x for x in piece.links if is_set(x.element.part("must_be_base_link").text)]
    roots = stated[:1] or [x for x in piece.links if x not in children]
    if len(roots) == 1:
        return roots[0]
    canonical = frames.link_of(frames.parts[min(piece.links, key=lambda x: x.scope.depth).scope.model])
    return canonical if canonical in piece.links else piece.links[0]


def _orient(piece: Piece, roots: list[Part]) -> None:
    """Reverses each joint whose child is nearer the base than its parent."""
    touching = defaultdict(list)
    for edge in (x for x in piece.edges if not x.is_cut):
        for link in edge.links:
            touching[link].append(edge)
    waiting: list[tuple[Part, Edge | None]] = [(root, None) for root in roots]
    for link, carrier in waiting:
        for edge in (x for x in touching[link] if x is not carrier):
            if edge.links[1] is link:
                edge.is_reversed, edge.links, edge.frames = True, edge.links[::-1], edge.frames[::-1]
            waiting.append((edge.links[1], edge))
