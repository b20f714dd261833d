"""The keys of a robot file, table by table. Those that are fields of the model are declared with their fields."""

from dataclasses import fields

from torqline._base.units import HOURS, LENGTH, NUMBER, Dimension
from torqline._model.drives import FEED_KINDS, Drive, Feed, Gear, Motor
from torqline._model.errors import ErrorModel, JointError
from torqline._model.joint_types import JOINT_TYPES
from torqline._model.model import Joint
from torqline._model.schema import ANY, POSITION, Key, keys_in
from torqline._model.springs import Gas, Spring, Tendon


def _keys(**meanings: str) -> dict[str, Key]:
    return {name: Key(meaning) for name, meaning in meanings.items()}


def without(keys: dict[str, Key], *names: str) -> dict[str, Key]:
    return {name: key for name, key in keys.items() if name not in names}


def dimensions(*tables: dict[str, Key]) -> dict[str, Dimension]:
    """Of the keys that are single numbers, on a turning shaft."""
    return {name: key.dimensions[0] for keys in tables for name, key in keys.items() if key.dimensions}


FILE = _keys(
    format="1. Required.",
    name="The robot's name.",
    extends="The robot to start from: a file of any kind, relative to this one, or a built-in.",
    shapes="Without extends: the URDF, xacro, MJCF or SDF file whose shapes the viewer shows.",
    arguments="The values of either xacro file's arguments.",
    packages="The folders of its packages.",
    inherit='Any of "loops" and "springs": keeps those of the extended URDF, MJCF or SDF beside its own.',
    left_out="Sentences on the forces and limits that the robot lacks. It replaces the extended list.",
    gravity="[x, y, z] in world axes.",
    floating="true frees the base, and false holds a floating one.",
    mount="The xyz and rpy of the base in the world.",
    joint_order="Every independent joint, in the order of q. With loops of its own, use actuated.",
    actuated="With loops: the joints that motors drive, in the order of q. Default: those with drives.",
    undriven="The joints that have no motor, for optimal control. From MJCF: those with no actuator.",
    locked="JOINT = the position at which a fixed joint was locked. It moves nothing: MuJoCoAdapter puts it in qpos.",
    keyframes="NAME = { JOINT = position, … }: named poses. A joint that is left out is at its neutral position.",
    assembly="With loops: JOINT = its rough position, or a list for a joint of several axes.",
    accepted_inertias="The links whose odd inertia is meant, and raises no doubt.",
    dh_convention='"standard" or "modified". Required with [[dh]], or a DH table that states none.',
)
PLACEMENT = _keys(xyz="Its origin in the parent.", rpy="Its roll, pitch and yaw in the parent, as in URDF.")
LINK = _keys(
    mass="In kg.",
    com="The centre of mass, [x, y, z].",
    inertia="About the centre of mass: [ixx, iyy, izz], a 3×3 matrix, or { ixx, iyy, izz, ixy, ixz, iyz } "
    "with the matrix's own entries, as in URDF.",
)
MOMENTS = ("ixx", "iyy", "izz", "ixy", "ixz", "iyz")
FRAME = _keys(parent="A link or a frame.") | PLACEMENT
PAYLOAD = _keys(frame="Where it is added to what is there.") | LINK

SETTINGS = keys_in(Joint)
JOINT = _keys(
    type=f"One of {', '.join(JOINT_TYPES)}.",
    parent="A link.",
    child="A link. xyz and rpy place it at q = 0.",
    axis="[x, y, z] in the child's axes. That of a planar joint is its normal.",
    mimic="{ joint, multiplier, offset }, or false for none.",
)
JOINT |= PLACEMENT | SETTINGS
DH = _keys(
    joint="Its name. Default: joint1, joint2 and so on.",
    link="Its name. Default: link1, link2 and so on.",
    type="revolute (the default), continuous, prismatic or fixed.",
    a="The length along x.",
    alpha="The angle about x.",
    d="The length along z. A prismatic joint's position adds to it.",
    theta="The angle about z. A turning joint's position adds to it.",
    flip="true subtracts the position instead.",
)
DH |= LINK | without(SETTINGS, "lead")

FRICTION = {x.name: SETTINGS[x.name] for x in fields(Drive) if x.name in SETTINGS}
DRIVE = _keys(
    joint="The joint that it turns. Default: the one with its name.",
    ratio="Motor speed over joint speed, with its sign. Beside a screw, belt or rack, it is the gear's own.",
    ratios="{ JOINT = ratio, … }, for a motor that turns with several joints.",
    motor="A datasheet, or the name of one in [motors].",
    gear="A datasheet, or the name of one in [gears].",
    **dict.fromkeys(FEED_KINDS, "A datasheet."),
)
DRIVE |= {name: key._replace(dimensions=key.dimensions[:1]) for name, key in FRICTION.items()}
TRANSMISSION = _keys(
    matrix="Motor angles = matrix · (q − zero_offsets). A row for each drive, or just the diagonal.",
    joints="Its columns. Default: all, in the order of q.",
    drives="Its rows. Default: the joints' names.",
    zero_offsets="One for each joint.",
    torque_constants="One for each drive.",
)
_OF_SCREWS = ("dynamic_load", "load_factor", "diameter", "root_diameter", "length", "supports")
_FEED = without(keys_in(Feed), *_OF_SCREWS)
_WHEEL = {
    "pitch_diameter": Key("Of the pulley or pinion, in place of lead.", (LENGTH,)),
    "teeth": Key("Of the pulley or pinion. With their size, in place of lead.", (NUMBER,)),
}
DATASHEETS = {
    "motor": keys_in(Motor),
    "gear": keys_in(Gear) | {"rated_life_l50": Key("In place of rated_life: 5 times as long.", (HOURS,))},
    "screw": keys_in(Feed),
    "belt": _FEED | _WHEEL | {"pitch": Key("From tooth to tooth.", (LENGTH,))},
    "rack": _FEED | _WHEEL | {"module": Key("The pitch over π.", (LENGTH,))},
}

LOOP = _keys(
    name="By which an extending file replaces it.",
    frames="The two frames that meet.",
    type='"ball" (the default) joins their origins, "hinge" also an axis, and "weld" all their axes.',
    axis="Of a hinge, the same in both frames. Default: z.",
)
COUPLING = _keys(
    name="By which an extending file replaces it.",
    weights="{ JOINT = weight, … }: L is Σ weight · position, as in a differential.",
    frames="In place of weights: L is the length of a rod through these frames.",
    offset="L = offset + c₁ x + c₂ x² + ….",
    polynomial="[c₁, c₂, …], for a curve.",
    leader="x, as weights or as frames.",
)
PATH = _keys(
    joint="The length L is this joint's position. On a spherical joint, it is the angle from zero.",
    ratios="{ JOINT = ratio, … }: L is Σ ratio · position, as for a belt over several joints.",
    frames="L is the distance between two frames' origins, or the length of a cable through more.",
)
_SPRING = _keys(type='"linear" (the default) or "gas".') | PATH
GAS = {"length": Key("At the start of the stroke.", POSITION, ANY)} | keys_in(Gas)
SPRINGS = {"linear": _SPRING | keys_in(Spring), "gas": _SPRING | GAS}
TENDON = PATH | keys_in(Tendon)
ERRORS = keys_in(ErrorModel) | _keys(joints="A table for each joint.")
JOINT_ERROR = keys_in(JointError)

# By their headings in a file.
TABLES = {
    "[joints.NAME]": JOINT,
    "[links.NAME]": LINK,
    "[frames.NAME]": FRAME,
    "[[payloads]]": PAYLOAD,
    "[[dh]]": DH,
    "[drives.NAME]": DRIVE,
    "[transmission]": TRANSMISSION,
    "[motors.NAME]": DATASHEETS["motor"],
    "[gears.NAME]": DATASHEETS["gear"],
    **{f"[drives.NAME.{kind}]": DATASHEETS[kind] for kind in FEED_KINDS},
    "[[loops]]": LOOP,
    "[[couplings]]": COUPLING,
    "[springs.NAME]": SPRINGS["linear"] | GAS,
    "[tendons.NAME]": TENDON,
    "[errors]": ERRORS,
    "[errors.joints.NAME]": JOINT_ERROR,
}
TOP_LEVEL = [*FILE, *dict.fromkeys(heading.strip("[]").partition(".")[0] for heading in TABLES)]

# Other tools' words for our keys. They are suggested, never accepted.
OTHER_WORDS = {
    **{"damping": "viscous", "friction": "coulomb", "gear_ratio": "ratio", "inertia": "rotor_inertia"},
    **dict.fromkeys(("effort", "max_torque"), "effort_limit"),
    **dict.fromkeys(("velocity", "max_speed"), "velocity_limit"),
    **dict.fromkeys(("limits", "qlim"), "lower"),
    **dict.fromkeys(("origin", "position"), "xyz"),
    **{x + rate: f"{rate}_limit" for x in ("", "max_") for rate in ("acceleration", "deceleration", "jerk")},
    **{"dahl": "dahl_displacement", "load": "load_coefficient", "stiction": "stribeck", "power": "power_law"},
    **dict.fromkeys(("free_length", "length", "springref", "springlength"), "rest"),
    **dict.fromkeys(("k", "rate"), "stiffness"),
    **{"center_of_mass": "com", "m": "mass"},
    **{"offset": "theta", "name": "joint", "convention": "dh_convention"},
}
