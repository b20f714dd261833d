"""A model's inertias body by body, welded links merged in, and payloads added to it."""

import numpy as np

from torqline._base.errors import Diagnostic, TorqlineError
from torqline._base.numbers import Array, finite
from torqline._model.geometry import Inertia, Transform, matrix3, point_payload, vector3
from torqline._model.model import Model


def moving_links(model: Model) -> dict[str, tuple[str, Transform | None]]:
    """For each link that moves: the link that names its body, and its place in that one unless it is the same."""
    homes: dict[str, tuple[str, Transform | None]] = {}
    for joint in model.joints:
        if joint.kind != "fixed":
            homes[joint.child] = joint.child, None
        elif joint.parent in homes:
            body, place = homes[joint.parent]
            homes[joint.child] = body, place @ joint.origin if place else joint.origin
    return homes


def inertial_parameters(model: Model) -> Array:
    row_of = {joint.child: row for row, joint in enumerate(model.moving_joints)}
    parameters = np.zeros((len(row_of), 10))
    for link, (body, place) in moving_links(model).items():
        inertia = model.link_named[link].inertia
        parameters[row_of[body]] += (inertia.moved(place) if place else inertia).parameters()
    return parameters


def with_inertial_parameters(model: Model, parameters: object) -> Model:
    bodies = [joint.child for joint in model.moving_joints]
    inertias = dict.fromkeys(moving_links(model), Inertia())
    for body, row in zip(bodies, finite("parameters", parameters, (len(bodies), 10)), strict=True):
        if row[0] < 0 or (row[0] == 0 and row[1:4].any()):
            cause = f"parameters: body {body!r} has a negative mass, or a first moment without mass."
            fix = "To try values that no body can have, pass them to a call as inertias=."
            raise TorqlineError(cause, code="impossible-inertia", fix=fix)
        inertias[body] = Inertia.from_parameters(row)
    return model.with_link_inertias(inertias)


def payload_inertia(mass: object, com: object = None, inertia: object = None) -> Inertia:
    kilograms = float(finite("the payload's mass", mass, ()))
    if kilograms < 0:
        raise TorqlineError(f"the payload's mass is {kilograms:g} kg. To put it down, use the bare robot.")
    centre = np.zeros(3) if com is None else finite("the payload's com", com, (3,))
    tensor = np.zeros(3) if inertia is None else finite("the payload's inertia", inertia, (3,), (3, 3))
    for doubt in point_payload(kilograms) if inertia is None else ():
        doubt.warn()
    tensor = np.diag(tensor) if tensor.ndim == 1 else tensor
    noise = 1e-9 * np.abs(tensor).max()
    if np.abs(tensor - tensor.T).max() > noise:
        raise TorqlineError("the payload's inertia is not symmetric. Give it about its centre of mass.")
    smallest, middle, largest = np.linalg.eigvalsh(tensor)
    if smallest + middle < largest - 1e3 * noise:
        cause = (
            "no real body has the payload's inertia: one principal moment is above the sum of the other two."
        )
        Diagnostic("impossible-inertia", cause, "It is used as given.").warn()
    return Inertia(kilograms, vector3(centre), matrix3((tensor + tensor.T) / 2))
