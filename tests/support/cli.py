"""Running the command line in this process, so that tests share compiled kernels."""

import contextlib
import io
import json
import re
from dataclasses import dataclass

from torqline._cli.main import COMMANDS, main

__all__ = ["COMMANDS", "Run", "main", "torqline"]


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str

    @property
    def codes(self):
        """Of the errors and warnings on standard error."""
        return re.findall(r" \[([a-z][a-z0-9-]+)\]$", self.stderr, re.MULTILINE)

    @property
    def json(self):
        """Standard output as strict JSON."""

        def refuse(word):
            raise AssertionError(f"{word} is not JSON")

        return json.loads(self.stdout, parse_constant=refuse)


def torqline(*arguments, status=0):
    """Runs `torqline ARGUMENTS` and checks its exit status, unless `status` is None."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", newline="\n", write_through=True) for _ in range(2))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main([str(argument) for argument in arguments])
    run = Run(code, *(stream.buffer.getvalue().decode(errors="replace") for stream in (out, err)))
    assert status is None or code == status, f"status {code}, not {status}\n{run.stdout}\n{run.stderr}"
    return run
