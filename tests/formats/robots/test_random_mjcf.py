"""Random MJCF models, loaded with no options, match MuJoCo or are refused."""

import numpy as np
import pytest
from support.diagnostics import warned
from support.mujoco_peer import Peer
from support.robot_files import read_model

import torqline as tq
from torqline._formats.robots.toml_writer import write_model

SEEDS = range(50)


def random_model(seed):
    rng = np.random.default_rng(seed)

    def numbers(count=1, low=-0.3, high=0.3):
        return " ".join(f"{x:.4f}" for x in rng.uniform(low, high, count))

    def some(**chances):
        """Attributes with positive values. A name that ends in 2 gets a second, nonlinear number."""
        chosen = {
            x.rstrip("2"): numbers(1 + x.endswith("2"), 0.1, 2)
            for x, p in chances.items()
            if rng.random() < p
        }
        return " ".join(f'{key}="{value}"' for key, value in chosen.items())

    def forces():
        return some(
            stiffness=0.4,
            damping=0.5,
            armature=0.4,
            frictionloss=0.1,
            stiffness2=0.01,
            damping2=0.01,
            springyield=0.005,
        )

    count = int(rng.integers(3, 6))
    kinds = ["hinge", "hinge", *rng.choice(["hinge", "hinge", "slide", "ball"], count - 2)]
    parents = [k - 1 if rng.random() < 0.85 else int(rng.integers(-1, k)) for k in range(count)]
    axes = [f"j{k}" for k, kind in enumerate(kinds) if kind != "ball"]

    def inside(parent):
        return f'<site name="s{parent + 1}" pos="{numbers(3)}"/>' + "".join(
            f'<body pos="{numbers(3)}" quat="{numbers(4)}"><geom size="0.05" pos="{numbers(3)}"/>'
            f'<joint name="j{k}" type="{kinds[k]}" axis="{numbers(3)}" pos="{numbers(3)}" springref="{numbers()}" '
            f'ref="{0 if kinds[k] == "ball" else numbers()}" {forces()}/>{inside(k)}</body>'
            for k in range(count)
            if parents[k] == parent
        )

    def fixed(name):
        joints = "".join(
            f'<joint joint="{x}" coef="{numbers(1, 0.5, 2)}"/>' for x in rng.choice(axes, 2, False)
        )
        return f'<fixed name="{name}" {forces()}>{joints}</fixed>'

    def spatial(name):
        sites = [f'<site site="s{k}"/>' for k in rng.choice(count + 1, rng.integers(2, 4), False)]
        branch = '<pulley divisor="2"/>' + "".join(sites) if rng.random() < 0.05 else ""
        slack = 'springlength="0.3 0.5"' if rng.random() < 0.3 else ""
        return f'<spatial name="{name}" {slack} {forces()}>{"".join(sites)}{branch}</spatial>'

    tendons = [(fixed, spatial)[rng.integers(2)](f"t{k}") for k in range(2)]
    first, second = rng.choice(axes, 2, False)
    curve = f'polycoef="0 {numbers(1, 0.5, 1.5)} {numbers(3)}"'
    equalities = [
        *[""] * 3,
        f'<joint joint1="{first}" joint2="{second}" polycoef="{numbers(2, 0.2, 1)} 0 0 0"/>',
        f'<joint joint1="{first}" joint2="{second}" {curve}/>',
        f'<joint joint1="{first}" polycoef="0.1 0 0 0 0"/>',
        '<tendon tendon1="t0"/>',
        f'<tendon tendon1="t0" tendon2="t1" {curve}/>',
        f'<connect site1="s{count}" site2="s0"/>',
    ]
    targets = ['joint="j0"', 'joint="j1"', 'tendon="t1"', f'joint="j{count - 1}"']
    motors = [
        f'<motor {x} gear="{numbers(1, 1, 3)}" {some(armature=0.5, damping=0.5)}/>'
        for x in targets
        if rng.random() < 0.3
    ]
    return (
        '<mujoco><compiler angle="radian"/><default><geom contype="0" conaffinity="0"/></default>'
        f"<worldbody>{inside(-1)}</worldbody><tendon>{''.join(tendons)}</tendon>"
        f"<equality>{rng.choice(equalities)}</equality><actuator>{''.join(motors)}</actuator></mujoco>"
    )


def loaded(seed):
    """Ours, or None if it is refused."""
    try:
        return tq.load(random_model(seed))
    except tq.TorqlineError as error:
        assert "strict=False" in str(error) or "loops=False" in str(error)
        return None


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_model_matches_mujoco_or_is_refused(seed, tmp_path):
    text, rng = random_model(seed), np.random.default_rng(seed)
    if not (robot := loaded(seed)):
        with warned("left-out"):
            tq.load(text, strict=False)
        return
    peer, (step, v, a) = Peer(text, robot), rng.uniform(-1, 1, (3, robot.nv))
    q = robot.integrate(robot.neutral, step, 0.02 if robot.passive_joint_names else 1.0)
    tau = robot.inverse_dynamics(q, v, a)
    np.testing.assert_allclose(tau, peer.torques(q, v, a), rtol=1e-8, atol=1e-8)
    if "frictionloss" not in text and not robot.passive_joint_names:
        np.testing.assert_allclose(
            robot.forward_dynamics(q, v, a), peer.accelerations(q, v, a), rtol=1e-8, atol=1e-8
        )
    write_model(read_model(text), tmp_path / "robot.toml")
    np.testing.assert_allclose(
        tq.load(tmp_path / "robot.toml").inverse_dynamics(q, v, a), tau, rtol=1e-8, atol=1e-8
    )


def test_most_random_models_are_not_refused():
    robots = [robot for robot in map(loaded, SEEDS) if robot]
    assert len(robots) > len(SEEDS) / 2
    assert sum(bool(robot.passive_joint_names) for robot in robots) > len(SEEDS) / 5
