"""A function that holds a map, dense products and a rollout, and its gradients, through each framework."""

import casadi
import jax
import numpy as np
import torch
from support.frameworks import assert_close

import torqline as tq

jax.config.update("jax_enable_x64", True)

RNG = np.random.default_rng(0)
X, W, V = RNG.normal(size=(12, 16)), RNG.normal(size=(24, 16)) / 4, RNG.normal(size=(24, 16)) / 4


def node(x, xp=np):
    return x + 0.1 * xp.sin(x) * xp.cos(x[::-1]) / (1 + x @ x)


def cost(x, w, twice, xp):
    return xp.sum(twice(xp.tanh(x @ w.T) @ V) ** 2)


TWICE = tq.compile(node, x=16).rollout(2)
COMPILED = tq.compile(lambda x, w: cost(x, w, lambda y: TWICE(y)[:, -1], np), x=X.shape, w=W.shape)


def check(value, *gradients):
    twice = jax.vmap(lambda y: node(node(y, jax.numpy), jax.numpy))
    expected = jax.value_and_grad(cost, (0, 1))(X, W, twice, jax.numpy)
    for found, wanted in zip([value, *gradients], jax.tree.leaves(expected), strict=True):
        assert_close(np.asarray(found), np.asarray(wanted))


def test_jax():
    check(*jax.tree.leaves(jax.jit(jax.value_and_grad(COMPILED.to_jax(), (0, 1)))(X, W)))


def test_torch():
    x, w = (torch.tensor(y, requires_grad=True) for y in (X, W))
    value = COMPILED.to_torch()(x, w)
    check(value.detach(), *torch.autograd.grad(value, (x, w)))


def test_casadi():
    x, w = casadi.SX.sym("x", *X.shape), casadi.SX.sym("w", *W.shape)
    value = COMPILED.to_casadi()(x, w)
    found = casadi.Function("f", [x, w], [value, casadi.gradient(value, x), casadi.gradient(value, w)])(X, W)
    check(*(y.full().squeeze() for y in found))
