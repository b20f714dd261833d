"""The generated pages of the reference, from the docstrings, the commands and the keys of a robot file.

A page asks for one with a line such as `<!-- generated: torqline.space -->`. As a script, it prints one.
"""

import inspect
import json
import re
import sys
from importlib import import_module

import torqline as tq
from torqline._cli.help import sections
from torqline._cli.main import COMMANDS
from torqline._cli.running import parser
from torqline._formats.robots import keys

MARK = re.compile(r"^<!-- generated: ([\w.]+) -->$.*", re.MULTILINE | re.DOTALL)
MODULES = ["torqline", *(f"torqline.{x}" for x in dir(tq) if inspect.ismodule(getattr(tq, x)))]
OWN_PAGE = ("torqline.Robot",)


def filled(page):
    """The page with all from its mark onward replaced."""
    return MARK.sub(lambda mark: generated(mark[1]), page)


def generated(name):
    if name == "commands":
        return "\n".join(map(command, COMMANDS))
    if name == "keys":
        return "\n".join(key_tables())
    if name == "results":
        return "\n".join(entry(f"{x.__module__}.{x.__name__}", x.__name__, made=False) for x in results())
    if name in OWN_PAGE:
        return entry(name, name, made=False)
    return "\n".join(entry(x, x) for x in exported() if x.rpartition(".")[0] == name and x not in OWN_PAGE)


def entry(path, heading, made=True):
    """With `made`, a class shows the arguments that make one."""
    options = {"heading": heading, "toc_label": heading.rpartition(".")[2], "merge_init_into_class": made}
    return f"::: {path}\n    options: {json.dumps(options)}\n"


def exported():
    modules = {name: import_module(name) for name in MODULES}
    return {
        f"{name}.{x}": getattr(m, x) for name, m in modules.items() for x in sorted(m.__all__, key=str.lower)
    }


def results():
    """The classes that are not exported, but that the exported names return or hold."""
    public = list(exported().values())
    found = list(public)
    for value in found:
        found += [x for x in dict.fromkeys(_named_by(value)) if x not in found]
    return sorted((x for x in found if x not in public), key=lambda x: x.__name__)


def _named_by(value):
    if inspect.isfunction(value):
        yield from _classes_in(value.__annotations__.get("return", ""), value)
        return
    for base in (x for x in value.__mro__ if x.__module__.startswith("torqline")):
        for name, annotation in inspect.get_annotations(base).items():
            yield from () if name[0] == "_" else _classes_in(annotation, base)
        for member in (getattr(base, name) for name in vars(base) if name[0] != "_"):
            member = getattr(member, "fget", getattr(member, "func", member))  # of a property
            if inspect.isfunction(member):
                yield from _named_by(member)


def _classes_in(annotation, owner):
    scope = vars(sys.modules[owner.__module__])
    named = (scope.get(word) for word in re.findall(r"\w+", str(annotation)))
    return [x for x in named if inspect.isclass(x) and x.__module__.startswith("torqline")]


def command(name):
    """Its own help, as a section."""
    program = parser(name)
    context = program.make_context(f"torqline {name}", [], resilient_parsing=True)
    table = "".join(
        f"| **{heading}** | |\n" + "".join(f"| `{flag}` | {_literal(text)} |\n" for flag, text in rows)
        for heading, rows in sections(context, program.headings).items()
    )
    usage = " ".join([f"torqline {name}", *program.collect_usage_pieces(context)])
    head = f"## torqline {name}\n\n{_literal(program.help)}\n\n```text\n{usage}\n```\n\n"
    return f"{head}| Argument | Meaning |\n|---|---|\n{table}"


def key_tables():
    """A section for each table. A key that an earlier one has described in the same way is only named."""
    seen = {}
    for heading, table in {"Top level": keys.FILE, **keys.TABLES}.items():
        rows, shared = [], {}
        for name, key in table.items():
            if (first := seen.setdefault((name, key.meaning), heading)) == heading:
                rows.append(_key_row(name, key))
            else:
                shared.setdefault(first, []).append(f"`{name}`")
        lines = [f"## {heading if table is keys.FILE else f'`{heading}`'}", ""]
        lines += (
            ["| Key | Unit | Bounds | Default | Meaning |", "|---|---|---|---|---|", *rows, ""]
            if rows
            else []
        )
        lines += [f"As in `{first}`: {', '.join(names)}.\n" for first, names in shared.items()]
        yield "\n".join(lines)


def _key_row(name, key):
    unit = ", ".join(x.unit for x in key.dimensions if x.unit)
    bounds = key.bounds.words if key.dimensions else ""
    default = f"{key.default:g}" if isinstance(key.default, float) and key.bounds.holds(key.default) else ""
    return f"| `{name}` | {unit} | {bounds} | {default} | {_literal(key.meaning)} |"


def _literal(text):
    return re.sub(r"[*_|<\[\]]", lambda sign: f"&#{ord(sign[0])};", " ".join(text.split()))


if __name__ == "__main__":
    print(generated(sys.argv[1]))
