"""Wrote the pickles beside it, with release 0.2.0 on the path. `figures` says what each must still give."""

import json
import pickle
import runpy
from pathlib import Path

import numpy as np

import torqline as tq

HERE = Path(__file__).parent
FIRST = runpy.run_path(str(HERE.parents[1] / "released-0.1.0/more/make.py"))
ONE, THREE = ([0.1], [-0.4], [0.7]), ([0.1] * 3, [-0.4] * 3, [0.7] * 3)


def figures(name, x):
    """Numbers that depend on all that matters in the object."""
    own = {
        "sprung": lambda: [x(*ONE).total] if callable(x) else [x.total, x.spring, x.gravity],
        "function": lambda: [x[0](*THREE), x[1](*THREE).total, x[1](*THREE).friction],
        "rigid": lambda: [controller.torque(*THREE[:2], *THREE) for controller in x],
        "limits": lambda: [x.lower, x.effort],
    }.get(name.partition("_")[0])
    return np.concatenate(own()).tolist() if own else FIRST["figures"](name, x)


def objects():
    yield from (x for x in FIRST["objects"]() if "protocol" not in x[0] or x[2] == 5)
    fitted, sprung = tq.load(HERE.parent / "fitted.toml"), tq.load(HERE.parent / "own_spring.toml")
    for protocol in (0, 4):
        yield f"sprung_terms_{protocol}", sprung.torque_terms(*ONE, friction=True), protocol
    yield "sprung_function", tq.compile(lambda q, v, a: sprung.torque_terms(q, v, a), q=1, v=1, a=1), 4
    functions = (
        tq.compile(lambda q, v, a: fitted.inverse_dynamics(q, v, a), q=3, v=3, a=3),
        tq.compile(lambda q, v, a: fitted.torque_terms(q, v, a, friction=True), q=3, v=3, a=3),
    )
    yield "function", functions, 4
    controllers = (
        tq.control.ComputedTorque(fitted, kp=100, kd=20),
        tq.control.CartesianImpedance(fitted, "tool", kp=100, kd=20, orientation=False),
    )
    yield "rigid_controllers", controllers, 4
    yield "limits", fitted.limits, 4


if __name__ == "__main__":
    expected = {}
    for name, value, protocol in objects():
        (HERE / f"{name}.pickle").write_bytes(data := pickle.dumps(value, protocol))
        expected[name] = figures(name, pickle.loads(data))
    lines = (f" {json.dumps(name)}: {json.dumps(numbers)}" for name, numbers in expected.items())
    (HERE / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
