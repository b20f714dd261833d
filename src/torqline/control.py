"""Tracking controllers and optimal control, for your own real-time loop and for `torqline.simulate`.

A floating base is taken as unactuated: q and v include it, but targets, gains and torques are the joints' alone.
"""

from torqline._jobs.control.cartesian import CartesianImpedance, OperationalSpace
from torqline._jobs.control.controllers import ComputedTorque, Controller, PDFeedforward, PDGravity
from torqline._jobs.control.tuning import tuned
from torqline._jobs.optimal.controller import PredictiveController
from torqline._jobs.optimal.plan import OptimalPlan
from torqline._jobs.optimal.problem import OptimalControl

__all__ = [
    "CartesianImpedance",
    "ComputedTorque",
    "Controller",
    "OperationalSpace",
    "OptimalControl",
    "OptimalPlan",
    "PDFeedforward",
    "PDGravity",
    "PredictiveController",
    "tuned",
]
