"""JointState as `rostopic echo -p` and `ros2 topic echo --csv` print it. Each line carries its own names."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import combinations

from torqline._base.errors import TorqlineError
from torqline._formats.logs.messages import Message
from torqline._formats.logs.text import TextFile
from torqline._formats.table_reader import EMPTY
from torqline._log.findings import Findings
from torqline._log.samples import QUANTITIES

_ROS1_HEADER = re.compile(
    r"""^["\s]*%?time["\s]*([,;\t])["\s]*field\.header\.seq.*field\.name0.*""", re.M | re.I
)
_ROS2_LINE = re.compile(r"""^["\s]*\d+["\s]*([,;\t])["\s]*\d{1,9}["\s]*\1[^,;\t\n]*\1["\s]*[^\W\d]""")
_STARTS_WITH_DIGIT = re.compile(r'["\s]*\d')
_NUMBER = re.compile(r"[-+−]?([\d.,]+([eE][-+]?\d+)?|nan|inf)", re.I)


def echo_reader(file: TextFile) -> "Echo | None":
    if match := _ROS1_HEADER.search(file.head):
        fields = set(re.findall(r"field\.(position|velocity|effort)0", match[0].lower()))
        return Echo(file, match[1], fields)
    # Above the first message there may be warnings, but not headings.
    for line in file.head.split("\n")[:20]:
        if len(re.findall(r"(?:^|[,;\t]) ?\"?[^\W\d]", line)) > 4 and not _STARTS_WITH_DIGIT.match(line):
            break
        if match := _ROS2_LINE.match(line):
            names, rest = _names(_cells(line, match[1])[3:])
            if names and not _NUMBER.fullmatch(names[0]) and len(rest) >= len(names):
                return Echo(file, match[1], None)
    return None


def _cells(line: str, separator: str) -> list[str]:
    cells = line.split(separator)
    return [cell.strip().strip('"') for cell in cells] if " " in line or '"' in line else cells


def _is_value(cell: str) -> bool:
    return cell.lower() in EMPTY or bool(_NUMBER.fullmatch(cell))


def _number(cell: str) -> float:
    return math.nan if cell.lower() in EMPTY else float(cell.replace(",", ".").replace("−", "-"))


def _names(cells: Sequence[str]) -> tuple[tuple[str, ...], Sequence[str]]:
    count = next((i for i, cell in enumerate(cells) if _is_value(cell)), len(cells))
    return tuple(cells[:count]), cells[count:]


def _not_a_message(line: int, cause: str) -> TorqlineError:
    cause = f"line {line} is not a JointState message: {cause}."
    return TorqlineError(cause, code="bad-row", fix="Correct or remove it.")


class Echo:
    """`fields` are the arrays in ROS 1's header line; None for ROS 2."""

    def __init__(self, file: TextFile, separator: str, fields: set[str] | None) -> None:
        self._file, self._separator, self._fields = file, separator, fields
        self.kind = "ros2 topic echo" if fields is None else "rostopic echo"
        self._first: dict[int, tuple[int, tuple[str, ...]]] = {}  # by count of cells: a line, and its names

    def messages(self, findings: Findings) -> Iterator[Message]:
        fault: tuple[int, str] | None = None
        started = False
        for number, line, done in self._file.lines():
            cells = _cells(line, self._separator)
            if not _STARTS_WITH_DIGIT.match(line) and (
                len(cells) < 5 or not started or "field." in line or not any(cells)
            ):
                if started and any(cells) and "field." not in line:
                    cause = f"left out {{count}} line{{s}} of other text, first line {number}."
                    findings.add("other-text", cause, count=1)
                continue
            if fault:
                raise _not_a_message(*fault)
            started = True
            try:
                yield self._message(number, cells, done, findings)
            except ValueError as error:
                fault = (number, str(error).replace("could not convert string to float:", "no number in"))
        if fault:
            findings.add(
                "cut-short", f"the last message, in line {fault[0]}, is cut short or broken; it is left out."
            )

    def _message(self, number: int, cells: list[str], done: float, findings: Findings) -> Message:
        start = 3 if self._fields is None else 4
        if len(cells) <= start or not all(cell.isdigit() and len(cell) < 25 for cell in cells[: start - 1]):
            raise ValueError(
                "it does not start with a time stamp in whole numbers; a spreadsheet may have rounded it"
            )
        names, rest = _names(cells[start:])
        if any("..." in cell for cell in cells[-1:] + list(names[-1:])):
            raise ValueError("its lists are cut off; echo with --full-length")
        # Text in the first position looks like one more name, and would shift every value.
        first = self._first.setdefault(len(cells), (number, names))
        (_, fewer), (line, more) = sorted([first, (number, names)], key=lambda x: len(x[1]))
        if len(more) > len(fewer) > 0 and more[: len(fewer)] == fewer:
            raise _not_a_message(line, f"no number in {more[len(fewer)]!r}")
        count = len(names)
        arrays: dict[str, Sequence[str]] = {}
        if self._fields is None:
            stamp, received = int(cells[0]) * 10**9 + int(cells[1]), None
            for field in ("position", "velocity", "effort"):  # an empty array is one empty cell
                arrays[field], rest = (rest[:count], rest[count:]) if rest and rest[0] else ((), rest[1:])
            whole = not any(rest) and all(len(x) in (0, count) for x in arrays.values())
            # An empty first value looks like an empty array. A later array then ends in an empty cell.
            whole &= not any(
                not one and other and not other[-1] for one, other in combinations(arrays.values(), 2)
            )
        else:
            stamp, received = int(cells[2]), int(cells[0])
            while rest and not rest[-1]:
                rest = rest[:-1]
            lists, odd = divmod(len(rest), count) if count else (0, len(rest))
            whole = not odd and lists <= 3
            # An empty array leaves no trace, so a second list is known only by the header line.
            fields = [x for x in ("position", "velocity", "effort") if lists == 3 or x in self._fields]
            if lists != len(fields):
                fields = ["position"] if lists and "position" in self._fields else []
                cause = f"in {{count}} message{{s}}, first in line {number}, a list could be velocities or efforts"
                findings.add("unknown-list", f"{cause}; it is not used.", count=lists == 2)
            arrays = {field: rest[i * count : (i + 1) * count] for i, field in enumerate(fields)}
        if not whole:
            raise ValueError(f"its values do not make lists of {count}, one for each name")
        return Message(
            number,
            stamp,
            received,
            names,
            tuple([*map(_number, arrays.get(x, ()))] for x in QUANTITIES),
            done,
        )
