"""The self-test: reference vectors, and the C that holds the exported functions to them."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from torqline._backends.c.dialect import Dialect
from torqline._backends.c.writer import WIDTH, Routine
from torqline._jobs.export.header import comment, file_text
from torqline._jobs.export.references import Reference

# In the results before each call, so that one that is never written fails.
_UNWRITTEN = 1e30


def self_test(dialect: Dialect, functions: Sequence[Routine], references: Sequence[Reference]) -> str:
    name, real, zero = dialect.prefix, dialect.real, dialect.literal(0)
    quiet = f"{name.upper()}_SELF_TEST_NO_MAIN"
    notes = [
        f"Checks {name}.c against reference vectors, on whatever machine runs it:",
        "",
        f"    cc -std=c99 -O2 {name}.c {name}_self_test.c{' -lm' * dialect.libm} && ./a.out",
        "",
        f"In firmware, define {quiet} and call {name}_self_test(). It then prints nothing and needs no stdio.",
    ]
    tolerances = (dialect.literal(float(f"{x.tolerance:.1e}")) for x in references)
    checks = "\n".join(
        f'    failures += {name}_failed("{f.name}", {name}_error_of_{f.name}(), {tolerance});'
        for f, tolerance in zip(functions, tolerances, strict=True)
    )
    return file_text(
        comment(notes),
        f'#include "{name}.h"\n\n#ifndef {quiet}\n#include <stdio.h>\n#endif',
        f"""\
/* The largest of `worst` and the differences. A NaN counts as a huge one. */
static {real} {name}_worst({real} worst, const {real} *found, const {real} *expected, int count)
{{
    const {real} huge = {dialect.literal(_UNWRITTEN)};
    for (int i = 0; i < count; ++i) {{
        const {real} gap = found[i] < expected[i] ? expected[i] - found[i] : found[i] - expected[i];
        if (!(gap <= worst)) {{
            worst = gap < huge ? gap : huge;
        }}
    }}
    return worst;
}}

static int {name}_failed(const char *function, {real} error, {real} tolerance)
{{
    const int failed = error > tolerance;
#ifdef {quiet}
    (void)function;
#else
    if (failed) {{
        printf("%-18s FAIL\\n", function);
    }} else {{ /* as a whole number, since a small printf may lack floats */
        const int share = error > {zero} ? (int)({dialect.literal(100)} * error / tolerance) : 0;
        printf("%-18s pass, at %d%% of the tolerance\\n", function, share);
    }}
#endif
    return failed;
}}""",
        *(_error_function(dialect, f, r) for f, r in zip(functions, references, strict=True)),
        f"""\
int {name}_self_test(void)
{{
    int failures = 0;
{checks}
    return failures;
}}

#ifndef {quiet}
int main(void)
{{
    const int failures = {name}_self_test();
    printf("{name}: the self-test %s\\n", failures != 0 ? "FAILED" : "passed");
    return failures != 0;
}}
#endif""",
    )


def _error_function(dialect: Dialect, function: Routine, reference: Reference) -> str:
    name, real = dialect.prefix, dialect.real
    passed, starts, width, results, copies = {}, {}, 0, 0, ""
    for argument, size in zip(function.inputs, function.trace.inputs, strict=True):
        passed[argument] = f"row[{width}]" if argument in function.by_value else f"row + {width}"
        starts[argument], width = width, width + size
    for argument, references in zip(function.outputs, function.trace.outputs[:-1], strict=True):
        if argument in starts:
            copies += _loop(len(references), f"found[{results} + i] = row[{starts[argument]} + i];")
        passed[argument], results = f"found + {results}", results + len(references)

    call = f"{name}_{function.name}({', '.join(passed.values())})"
    unwritten = dialect.literal(_UNWRITTEN)
    on_fault = f"if ({call} != 0) {{\n            worst = {unwritten};\n        }}"
    lines = textwrap.TextWrapper(WIDTH - 1, " " * 8, " " * 9, break_on_hyphens=False)
    rows = ",\n".join(
        lines.fill("{" + ", ".join(map(dialect.literal, x)) + "}") for x in reference.cases.tolist()
    )
    return f"""\
static {real} {name}_error_of_{function.name}(void)
{{
    /* Each row: {", ".join(function.inputs)}; then the expected {", ".join(function.outputs)}. */
    static const {real} cases[{len(reference.cases)}][{width + results}] = {{
{rows}
    }};
    {real} found[{results}], worst = {dialect.literal(0)};
    for (int k = 0; k < {len(reference.cases)}; ++k) {{
        const {real} *row = cases[k];
{_loop(results, f"found[i] = {unwritten};")}{copies}        {on_fault if function.returns_fault else call + ";"}
        worst = {name}_worst(worst, found, row + {width}, {results});
    }}
    return worst;
}}"""


def _loop(count: int, statement: str) -> str:
    return f"        for (int i = 0; i < {count}; ++i) {{\n            {statement}\n        }}\n"
