"""A definition as JSON, for pickles: its graph, which needs neither the user's code nor the robots."""

from __future__ import annotations

import base64
import json
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from torqline._base.errors import BAD_INPUT, TorqlineError
from torqline._trace.definition import Definition
from torqline._trace.faults import Causes, cause, report
from torqline._trace.graph import LEAVES, Graph, Node
from torqline._trace.interpreter import Interpreter
from torqline._trace.iteration import While
from torqline._trace.loops import Rollout
from torqline._trace.maps import Map
from torqline._trace.operations import OPERATIONS
from torqline._trace.products import Product
from torqline._trace.program import Played, Program, Result, joined, split
from torqline._trace.roots import Root
from torqline._trace.scalar import Scalar, Vector
from torqline._trace.tracing import program_of

Plain = Any  # what JSON holds


def as_text(definition: Definition, parameters: Sequence[float]) -> str:
    stored = {
        "program": _plain_program(program_of(definition, parameters)),
        "inputs": dict(definition.inputs),
        "outputs": definition.outputs,
        "labels": dict(definition.labels),
    }
    return json.dumps(stored, separators=(",", ":"))


def from_text(text: str) -> Definition:
    stored = json.loads(text)
    inputs = {name: tuple(shape) for name, shape in stored["inputs"].items()}
    outputs = tuple(map(tuple, stored["outputs"]))
    return Definition(Played(_program(stored["program"])), inputs, outputs, labels=stored["labels"])


def _plain_program(program: Program) -> Plain:
    """Only the nodes that are needed, numbered anew. Zero keeps the number 0."""
    number = {index: place for place, index in enumerate(sorted({0, *program.nodes}))}

    def renumbered(references: Sequence[int]) -> list[int]:
        return [-number[-x] if x < 0 else number[x] for x in references]

    nodes = [program.trace.graph.nodes[index] for index in number]
    return {
        "nodes": [
            [_plain_operation(x), operands if x in LEAVES else renumbered(operands)] for x, operands in nodes
        ],
        "inputs": program.trace.inputs,
        "outputs": list(map(renumbered, program.trace.outputs)),
        "faults": (faults := [program.causes.explain(code + 1) for code in range(program.causes.count)]),
        "codes": [TorqlineError(x).code for x in faults],
    }


def _program(stored: Plain) -> Program:
    graph = Graph()
    faults = list(map(cause, stored.get("codes") or repeat(BAD_INPUT), stored["faults"]))
    graph.nodes = [Node(_operation(x), tuple(operands)) for x, operands in stored["nodes"]]

    def function(*inputs: Vector) -> list[list[Scalar]]:
        values = Interpreter(graph, joined(stored["outputs"]))((), inputs)
        *outputs, (fault,) = split(values, map(len, stored["outputs"]))
        report(fault, Causes(len(faults), lambda code: faults[code - 1]))
        return outputs

    return Program(function, stored["inputs"])


def _plain_operation(operation: object) -> Plain:
    """A name, the place of a loop's result, or a loop."""
    if isinstance(operation, str):
        return operation
    if isinstance(operation, Result):
        return operation.place
    if isinstance(operation, Rollout):
        return {
            "step": _plain_program(operation.step),
            "sizes": operation.sizes,
            "steps": operation.steps,
            "summed": operation.summed,
        }
    if isinstance(operation, Product):
        matrix = b"" if operation.constant is None else operation.constant.astype("<f8").tobytes()
        return {"product": operation.shape, "matrix": base64.b64encode(matrix).decode()}
    if isinstance(operation, While):
        return {"while": _plain_program(operation.step), "state": operation.state, "turns": operation.turns}
    if isinstance(operation, Root):
        return {"search": _plain_program(operation.search), "newton": _plain_program(operation.newton)}
    raise TorqlineError(
        "this Function calls a robot so big that it runs as a loop, so it does not pickle. Send the Python "
        "function and the robot, and compile in each process."
    )


def _operation(stored: Plain) -> Any:
    if isinstance(stored, int):
        return Result(stored)
    if isinstance(stored, dict) and "search" in stored:
        return Root(_program(stored["search"]), _program(stored["newton"]))
    if isinstance(stored, dict) and "while" in stored:
        return While(_program(stored["while"]), stored["state"], stored["turns"])
    if isinstance(stored, dict) and "product" in stored:
        shape, matrix = stored["product"], np.frombuffer(base64.b64decode(stored["matrix"]), "<f8")
        return Product(shape, matrix.astype(float).reshape(shape[:2]) if matrix.size else None)
    if isinstance(stored, dict):
        step, kind = _program(stored["step"]), Rollout if stored["sizes"][0] else Map
        return kind(
            lambda *parts: step(joined(parts))[0], stored["sizes"], stored["steps"], stored.get("summed", 0)
        )
    if stored not in OPERATIONS and stored not in LEAVES:
        raise TorqlineError(f"this pickle uses the operation {stored!r}, which is unknown. Upgrade Torqline.")
    return stored
