"""Running one command: its options parsed by Typer, and every way that it can end."""

import dataclasses
import errno
import inspect
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from itertools import pairwise
from typing import Any, get_type_hints

import typer

from torqline._base.console import TERMINAL
from torqline._base.errors import Diagnostic, TorqlineError, unknown_name
from torqline._base.files import protecting_what_is_read
from torqline._base.options import FLAGS
from torqline._cli import help, terminal

BAD_INPUT = 2
# As a shell reports a program that a signal ended: 128 + its number.
INTERRUPTED, PIPE_CLOSED = 130, 141
# The flags whose names are not those of their keywords.
FLAG_NAMES = {"columns": "column", "packages": "package", "arguments": "arg", "no degrees": "radians"}
FLAG_NAMES |= {"contacts": "contact", "wrenches": "wrench", "measured_wrenches": "measured-wrench"}


def run(name: str, arguments: list[str], commands: Collection[str]) -> int:
    try:
        with terminal.one_run(), _signals_unwind(), protecting_what_is_read():
            if name not in commands:
                raise TorqlineError(unknown_name("command", name, commands))
            status = _invoke(name, arguments)
            sys.stdout.flush()
            return status
    except TorqlineError as error:
        terminal.tell("error", error.diagnostic)
        return BAD_INPUT
    except KeyboardInterrupt:
        terminal.note("Interrupted.")
        return INTERRUPTED
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else BAD_INPUT
    except MemoryError:
        terminal.tell(
            "error", Diagnostic("out-of-memory", "out of memory.", "Use a shorter motion or a lower rate.")
        )
        return BAD_INPUT
    except OSError as error:
        _drop_pending_output()
        # Windows reports a write to a closed pipe as an invalid argument.
        is_closed = os.name == "nt" and error.errno == errno.EINVAL and not error.filename
        if isinstance(error, BrokenPipeError) or is_closed:
            return PIPE_CLOSED
        terminal.note(f"error: {error.filename or 'input or output failed'}: {error.strerror or error}.")
        return BAD_INPUT


def parser(name: str) -> Any:
    """Typer's command for one of ours."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    function = import_module(f"{__package__}.{name}").command
    spread = _with_groups_spread(function)
    app.command(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})(spread)
    command: Any = typer.main.get_command(app)
    groups = (x for x in _parameters(function) if dataclasses.is_dataclass(x.annotation))
    command.headings = {x.name: str(x.annotation.__doc__).rstrip(".") for x in groups}
    kinds = get_type_hints(spread)
    for x in command.get_params(typer.Context(command, **command.context_settings)):  # with --help
        x.process_value = partial(_converted, x, kinds.get(x.name), x.process_value)
    command.collect_usage_pieces = help.usage
    command.format_options = partial(help.write, name, command.headings)
    return command


def _converted(parameter: Any, kind: Any, convert: Callable[..., Any], context: Any, value: Any) -> Any:
    """Typer converts with Pydantic, which takes 0.2 s to import. Text and defaults need no converting."""
    if value in (None, (), []):
        return convert(context, value) if parameter.required else None
    if kind in (list[str], list[str] | None):
        return list(value)
    return value if kind in (str, str | None) or value is parameter.default else convert(context, value)


def _invoke(name: str, arguments: list[str]) -> int:
    command = parser(name)
    arguments = list(_with_xacro_arguments(arguments, command))
    # Where --rate is the command's own, a log's rate has only its longer name.
    has_own_rate = any(x.opts == ["--log-rate"] for x in command.params)
    spelling = FLAGS.set(FLAG_NAMES | ({"rate": "log-rate"} if has_own_rate else {}))
    shown = TERMINAL.set(terminal)
    # Not `command.main`: it would report a closed pipe as a failed check.
    try:
        with command.make_context(f"torqline {name}", arguments) as context:
            command.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    except typer.TyperException as error:
        raise TorqlineError(f"{error.format_message()}\nSee: torqline {name} --help") from None
    finally:
        FLAGS.reset(spelling)
        TERMINAL.reset(shown)
    return 0


def _with_xacro_arguments(arguments: list[str], command: Any) -> Iterator[str]:
    """xacro's own spelling, a bare `name:=value`, stands for `--arg name=value`."""
    takes_value = {flag for x in command.params if not getattr(x, "is_flag", False) for flag in x.opts}
    for before, word in pairwise(["", *arguments]):
        is_bare = re.match(r"[\w.]+:=", word) and not (before.startswith("-") and before in takes_value)
        if is_bare and "--arg" in takes_value and not os.path.exists(word):
            yield "--arg"
        yield word


def _with_groups_spread(function: Callable[..., None]) -> Callable[..., None]:
    """`function` as Typer wants it: each dataclass parameter replaced by the dataclass's fields."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for parameter in _parameters(function):
        if dataclasses.is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            prefix = f"{parameter.name}__"
            parameters += [_renamed(field, prefix) for field in _parameters(groups[parameter.name])]
        else:
            parameters.append(parameter)

    def spread(**values: Any) -> None:
        for name, group in groups.items():
            fields = (field.name for field in dataclasses.fields(group) if field.init)
            values[name] = group(**{field: values.pop(f"{name}__{field}") for field in fields})
        function(**values)

    # Arguments keep their order; in the help, the command's own options come before the groups'.
    parameters.sort(key=lambda p: (not _is_argument(p), not _is_argument(p) and "__" in p.name))
    spread.__doc__ = function.__doc__
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    spread.__dict__["__signature__"] = inspect.Signature(parameters)
    return spread


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    hints = get_type_hints(function, include_extras=True)
    return [
        parameter.replace(annotation=hints[name], kind=parameter.KEYWORD_ONLY)
        for name, parameter in inspect.signature(function).parameters.items()
    ]


def _is_argument(parameter: inspect.Parameter) -> bool:
    marks = getattr(parameter.annotation, "__metadata__", ())
    return any(isinstance(mark, typer.models.ArgumentInfo) for mark in marks)


def _renamed(field: inspect.Parameter, prefix: str) -> inspect.Parameter:
    """Prefixed, so that groups cannot clash. An option that names no flag gets that of its field."""
    for mark in getattr(field.annotation, "__metadata__", ()):
        # In an annotation, Typer keeps the first flag in `default`.
        if isinstance(mark, typer.models.OptionInfo) and mark.default is ...:
            mark.default = "--" + field.name.replace("_", "-")
    return field.replace(name=prefix + field.name)


@contextmanager
def _signals_unwind() -> Iterator[None]:
    """SIGTERM, SIGHUP and Ctrl-Break unwind the stack as Ctrl-C does, so that temporary files are removed."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
    in_main_thread = threading.current_thread() is threading.main_thread()
    taken = [n for n in numbers if in_main_thread and signal.getsignal(n) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def _drop_pending_output() -> None:
    """If standard output is what failed, keeps Python from failing on it again as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        with suppress(OSError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
