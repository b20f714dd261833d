"""Fewer multiplications than the best count in the literature, 93n − 108."""

import re

import numpy as np
import pytest
from support.robots import random_inertia

import torqline as tq


def general_chain(joints, convention="standard"):
    """No zero, no right angle, dense inertias, and gravity along no axis."""
    rng, rows = np.random.default_rng(joints), []
    for _ in range(joints):
        body = random_inertia(rng)
        lengths = dict(zip(("a", "d", "alpha", "theta"), rng.uniform(0.2, 1.2, 4).tolist(), strict=True))
        rows.append({**lengths, "mass": body.mass, "com": body.com, "inertia": body.about_com})
    return tq.from_dh(rows, convention=convention, gravity=[1.0, -2.0, -9.5])


@pytest.mark.parametrize("convention", ["standard", "modified"])
@pytest.mark.parametrize("joints", [6, 7, 30])
def test_a_general_chain_takes_at_most_93n_less_108_multiplications(joints, convention, tmp_path):
    cost = tq.export_c(general_chain(joints, convention), tmp_path).functions["inverse_dynamics"]
    assert (cost.divisions, cost.other_operations, cost.sines_and_cosines) == (0, 0, 2 * joints)
    assert 60 * joints < cost.multiplications <= 93 * joints - 108


def test_the_header_states_the_operations_that_the_source_has(tmp_path):
    export = tq.export_c(general_chain(6), tmp_path)
    facts, body = export.functions["inverse_dynamics"], export.source.read_text().split("*tau)")[1]
    assert body.count(" * ") == facts.multiplications <= 450
    assert len(re.findall(" [-+] ", body)) == facts.additions
    assert 2 * body.count("_sincos(") == facts.sines_and_cosines == 12
    assert (
        f"{facts.multiplications} multiplications, {facts.additions} additions" in export.header.read_text()
    )
