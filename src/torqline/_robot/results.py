"""What the methods of `Robot` return when there is more than one array."""

from typing import NamedTuple

import numpy as np

from torqline._base.numbers import Array


class TorqueTerms(NamedTuple):
    """The joint torques by cause, each (..., nv) in N·m or N. They sum to `total`.

    `external` is against the wrenches, and `spring` against the springs.
    """

    inertial: Array
    coriolis: Array
    gravity: Array
    friction: Array
    external: Array
    spring: Array = np.zeros(())  # stored terms of five items had no springs

    @property
    def total(self) -> Array:
        return self.inertial + self.coriolis + self.gravity + self.friction + self.external + self.spring


class JointLoads(NamedTuple):
    """Force (N), then moment (N·m) about the frame's origin.

    `joints` (..., bodies, 6) is what each parent exerts on its child, in the child link's frame, in the order of
    `body_names`. `mount` (..., 6) is what the mount exerts on the root, in the root's frame.
    """

    joints: Array
    mount: Array


class PassiveMotion(NamedTuple):
    """Of the joints that follow from the loops, each (..., entries). A ball joint has four entries in q, else three."""

    q: Array
    v: Array
    a: Array


class JointInfo(NamedTuple):
    """One joint of the tree. It places the link `child` in the link `parent`: first `origin`, then its own motion."""

    type: str  # as in a robot file: "revolute", "fixed" and so on
    parent: str
    child: str
    parent_joint: str | None  # the nearest moving joint that carries it
    origin: Array  # (4, 4)
    axis: Array | None  # (3,), in the child's frame. A ball, floating or fixed joint has none
    q: slice  # its entries of q. Empty for a fixed, passive or mimic joint
    v: slice  # and of v, a and tau


class InverseDerivatives(NamedTuple):
    """Each (..., nv, nv), with [i, j] = ∂τᵢ/∂xⱼ. `da` is the mass matrix, unless friction grows with load."""

    dq: Array
    dv: Array
    da: Array


class ForwardDerivatives(NamedTuple):
    """Each (..., nv, nv), with [i, j] = ∂aᵢ/∂xⱼ. `dtau` is the inverse of `InverseDerivatives.da`."""

    dq: Array
    dv: Array
    dtau: Array
