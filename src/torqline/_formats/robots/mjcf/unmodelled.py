"""The forces that MuJoCo would apply, and that Torqline cannot."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from torqline._base.errors import listed
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.markup import Element
from torqline._formats.robots.mjcf.objects import FREE, is_disabled, name_of, numbers_of

# Every attribute in MuJoCo 4.2 of the elements that can exert a force. One that a later MuJoCo adds is refused.
_APPLIED_OR_REFUSED = """
    gravity density viscosity actuatorgroupdisable actuation clampctrl constraint damper equality frictionloss spring
    name class childclass pos quat euler axisangle xyaxes zaxis mocap type axis ref align limited range armature damping
    stiffness springref springdamper springlength springyield actuatorfrclimited actuatorfrcrange joint coef site geom
    sidesite turns divisor capstan active anchor body1 body2 site1 site2 relpose torquescale joint1 joint2 tendon1
    tendon2 polycoef flex cell group gear jointinparent tendon body refsite cranksite slidersite cranklength ctrllimited
    ctrlrange forcelimited forcerange actlimited actrange dyntype gaintype biastype gainprm biasprm input area diameter
    bias gain force fpmax fvmax lmax lmin scale vmax lengthrange cogging controller inductance lugre motorconst nominal
    resistance saturation thermal plugin instance
"""
_OF_CONTROLLERS = """
    gravcomp actuatorgravcomp kp kv ki imax dampratio slewmax inheritrange posrange velrange ffrange dynprm timeconst
    tausmooth actdim actearly delay interp nsample key value
"""
_WITHOUT_A_FORCE = """
    timestep integrator solver iterations tolerance ls_iterations ls_tolerance noslip_iterations noslip_tolerance
    ccd_iterations ccd_tolerance sdf_initpoints sdf_iterations sleep sleep_tolerance jacobian cone impratio fricmix
    solmix o_friction o_margin o_solimp o_solref wind magnetic autoreset contact diagexact energy eulerdamp filterparent
    fwdinv invdiscrete ipc island limit midphase multiccd nativeccd override primalnoslip refsafe sensor speculative
    warmstart solref solimp solreflimit solimplimit solreffriction solimpfriction margin tensionref fuse simple user
    width material rgba file
"""
ATTRIBUTES = frozenset(f"{_APPLIED_OR_REFUSED} {_OF_CONTROLLERS} {_WITHOUT_A_FORCE}".split())
SECTIONS, IN_BODIES = ("option", "tendon", "equality", "actuator"), ("body", "joint", "freejoint", "general")
_HARMLESS_PLUGINS = ("mujoco.pid", "mujoco.sensor.", "mujoco.sdf.")  # a controller, sensors and shapes
_WITH_PID = """<mujoco><extension><plugin plugin="mujoco.pid"><instance name="pid"/></plugin></extension>
<worldbody><body><joint name="a"/><geom size="1"/></body></worldbody>
<actuator><plugin joint="a" instance="pid"/></actuator></mujoco>"""


def leave_out_markup(elements: Iterable[Element], draft: Draft) -> None:
    for element in elements:
        for plugin in element.children if element.tag == "extension" else ():
            if not (name := plugin.get("plugin")).startswith(_HARMLESS_PLUGINS):
                draft.leave_out(f"the forces of plugin {name!r} are not known.", "Remove it.", plugin.place)
        parts = element.descendants() if element.tag in SECTIONS else [element] * (element.tag in IN_BODIES)
        for part in parts:
            for key in sorted(x for x in part.attributes.keys() - ATTRIBUTES if ":" not in x):
                draft.leave_out(f"what {key!r} in <{part.tag}> does is not known.", "Remove it.", part.place)


def leave_out_compiled(model: Any, draft: Draft) -> None:
    """The same without the markup. A model names no plugin, and shows no attribute that it was given."""
    import mujoco

    harmless = {*model.sensor_plugin, *model.geom_plugin}
    if (model.actuator_plugin >= 0).any():
        pid = mujoco.MjModel.from_xml_string(_WITH_PID).plugin[0]
        harmless |= {*numbers_of(model.plugin == pid)}
    if unknown := [name_of(model, "plugin", x) for x in range(model.nplugin) if x not in harmless]:
        draft.leave_out(f"the forces of plugin {listed(unknown)} are not known.", "Remove it.")
    if newer := sorted(_attributes_in(mujoco.mj_printSchema(False, False)) - ATTRIBUTES):
        cause = f"this MuJoCo has the attributes {listed(newer)}, whose effects are not known."
        draft.doubt(
            "assumed", f"{cause} The model is taken not to use them.", "Load its file to have that checked."
        )


def _attributes_in(schema: str) -> set[str]:
    """Those of the elements that can exert a force. Each level of the schema is indented by three spaces."""
    path, found = list[str](), set[str]()
    for line in schema.splitlines():
        if element := re.match(r"( *)(?:\(world\))?(\w+) \(.\)(.*)", line):
            path[len(element[1]) // 3 :] = [element[2]]
        if path[1:2] and (path[1] in SECTIONS or path[-1] in IN_BODIES):
            found |= set((element[3] if element else line).split())
    return found


def leave_out_forces(model: Any, draft: Draft, springs: bool) -> None:
    """Those that need no closer look. The readers of tendons, equalities and actuators add their own."""
    sprung, damped = springs and not is_disabled(model, "SPRING"), not is_disabled(model, "DAMPER")
    has_friction, dofs = not is_disabled(model, "FRICTIONLOSS", "CONSTRAINT"), model.jnt_dofadr
    free, linear = model.jnt_type == FREE, "Keep only its first number."
    wraps = zip(model.tendon_adr, model.tendon_num, strict=True)
    capstans = [model.wrap_capstan[first : first + count].any() for first, count in wraps]
    for what, kind, chosen, counts, fix in (
        ("nonlinear stiffness", "joint", model.jnt_stiffnesspoly.any(axis=1), sprung, linear),
        ("nonlinear stiffness", "tendon", model.tendon_stiffnesspoly.any(axis=1), sprung, linear),
        ("nonlinear damping", "joint", model.dof_dampingpoly[dofs].any(axis=1), damped, linear),
        ("nonlinear damping", "tendon", model.tendon_dampingpoly.any(axis=1), damped, linear),
        ("nonlinear damping", "actuator", model.actuator_dampingpoly.any(axis=1), damped, linear),
        ("springyield", "joint", model.jnt_springyield, sprung, "Remove it, for an elastic spring."),
        ("springyield", "tendon", model.tendon_springyield, sprung, "Remove it, for an elastic spring."),
        ("capstan friction", "tendon", capstans, has_friction, "State it as the tendon's frictionloss."),
        ("stiffness", "joint", free * model.jnt_stiffness, sprung, "It is free: write it as <freejoint>."),
    ):
        if counts and np.any(chosen):
            names = listed(name_of(model, kind, number) for number in numbers_of(chosen))
            draft.leave_out(f"the {what} of {kind} {names} cannot be applied.", fix)
    if model.opt.density or model.opt.viscosity:
        draft.leave_out("the fluid forces of density and viscosity cannot be applied.", "Set both to zero.")
    if model.nflex:
        draft.leave_out("the forces of a flex cannot be applied, because links are rigid.", "Remove it.")
