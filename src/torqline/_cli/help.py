"""A command's help: the usual job first, then its options by group."""

from collections.abc import Mapping
from typing import Any

USUAL = {
    "demo": "",
    "info": "arm.urdf",
    "plan": "arm.urdf task.toml -o motion.csv",
    "torques": "arm.urdf log.csv -o torques.csv --plot torques.png",
    "view": "arm.urdf log.csv --open",
    "verify": "arm.urdf",
    "simulate": "arm.urdf task.toml --plot tracking.png",
    "size": "arm.urdf task.toml --payload 2 --report sizing.html",
    "identify": "arm.urdf log.csv -o fitted.toml --report fit.html",
    "sense": "fitted.toml log.csv --free 0:2 --plot forces.png",
    "export": "arm.urdf -o generated",
}
_OUTPUTS = ("--output", "--plot", "--report", "--json", "--animate")


def sections(context: Any, headings: Mapping[str, str]) -> dict[str, list[tuple[str, str]]]:
    """The rows under each heading. `headings` has one for each group, by its parameter's name."""
    found: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Outputs": [], "Options": []}
    for parameter in context.command.get_params(context):
        name, text = parameter.get_help_record(context)
        group, _, field = parameter.name.partition("__")
        if parameter.param_type_name == "argument":
            heading, name, text = "Arguments", parameter.metavar, parameter.help
        else:
            heading = headings[group] if field else "Outputs" if parameter.opts[-1] in _OUTPUTS else "Options"
        if parameter.secondary_opts and parameter.default is True:  # only the other half changes anything
            name, text = parameter.secondary_opts[0], parameter.help
        found.setdefault(heading, []).append((name, text))
    return {heading: rows for heading, rows in found.items() if rows}


def usage(context: Any) -> list[str]:
    """The words of the usage line, after the command's name."""
    arguments = (x for x in context.command.params if x.param_type_name == "argument")
    return [*(x.metavar if x.required else f"[{x.metavar}]" for x in arguments), "[OPTIONS]"]


def write(name: str, headings: Mapping[str, str], context: Any, formatter: Any) -> None:
    with formatter.section("For example"):
        formatter.write_text(f"torqline {name} {USUAL[name]}")
    for heading, rows in sections(context, headings).items():
        with formatter.section(heading):
            formatter.write_dl(rows, col_max=22)
