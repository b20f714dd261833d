"""What `export_c` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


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
class CExport:
    """The files that were written. In C, each of `functions` has the prefix `name` and an underscore."""

    name: str
    header: Path
    source: Path
    self_test: Path
    model_hash: str
    frame: str | None  # of the Jacobian, the payload and the wrench
    functions: Mapping[str, ExportedFunction]
    friction: bool = False  # whether inverse and forward dynamics and the computed torque count it
    left_out: tuple[str, ...] = ()  # what the robot's file declares and the code lacks, after `strict=False`
