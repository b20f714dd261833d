"""What `export_c` returns."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torqline._report.page import Page
from torqline._report.result import Result
from torqline._report.tables import Cell, Table


@dataclass(frozen=True)
class ExportedFunction:
    """The operations in one call, and for float32 the worst error against float64 in 1,000 random states."""

    multiplications: int
    additions: int  # and subtractions
    divisions: int
    sines_and_cosines: int
    other_operations: int  # comparisons, square roots, arc tangents and the like
    error: float | None  # in the result's SI unit
    relative_error: float | None  # over the largest result


@dataclass(frozen=True)
class CExport(Result):
    """The files that were written. In C, each of `functions` has the prefix `name` and an underscore."""

    name: str
    header: Path
    source: Path
    self_test: Path
    model_hash: str  # SHA-256 of the model, or of a compiled function's code
    frame: str | None  # of the Jacobian, the payload and the wrench
    functions: Mapping[str, ExportedFunction]
    friction: bool = False  # whether inverse and forward dynamics and the computed torque count it
    left_out: tuple[str, ...] = ()  # what the robot's file declares and the code lacks, after `strict=False`

    def _page(self) -> Page:
        rows: list[list[Cell]] = []
        for name, x in self.functions.items():
            counts = x.multiplications, x.additions, x.divisions, x.sines_and_cosines
            errors = (f"{error:.1e}" for error in (x.error, x.relative_error) if error is not None)
            rows.append([f"{self.name}_{name}", *counts, *errors])
        header = ("function", "multiply", "add", "divide", "sin, cos", "worst error (SI)", "of the largest")
        return Page(
            title=f"C export of {self.name}",
            verdict=f"The code is in {self.header} and {self.source}, and its self-test in {self.self_test}.",
            tables=[Table("Operations in one call", header[: len(rows[0])], rows)],
        )

    def _values(self) -> dict[str, Any]:
        return asdict(self)
