"""Cuts a long module into several, which LLVM can compile at the same time and then link."""

from __future__ import annotations

import re

_LENGTH = 250_000  # characters, or about 0.15 s of LLVM's time
_FUNCTION = re.compile(r"^define (?:internal )?([^@\n]*(@[^(\n]+)\([^\n]*) \{$", re.MULTILINE)
_CONSTANT = re.compile(r"^(@\S+) = internal (?:constant|global) .*\n", re.MULTILINE)


def pieces(text: str) -> list[str]:
    """Each defines some of the functions, and has its own copy of the constants that it uses. A variable has one user.

    No function is ever inlined, so this costs the code nothing.
    """
    if len(text) < 2 * _LENGTH:
        return [text]
    # Most of LLVM's time on one row's code goes on asking which stores could change places. That gains nothing there.
    text = re.sub(r"\nstore (?=double|float)", "\nstore volatile ", text)
    groups: list[dict[str, str]] = [{}]
    declarations, rest, place, length = {}, [], 0, 0
    while found := _FUNCTION.search(text, place):
        rest.append(text[place : found.start()])
        place = text.index("\n}\n", found.end()) + 3
        if length > _LENGTH:
            groups.append({})
            length = 0
        header, name = found.groups()
        declarations[name] = f"declare {header}\n"
        groups[-1][name] = f"define {header} {{{text[found.end() : place]}"
        length += place - found.start()
    shared = "".join([*rest, text[place:]])
    constants = {found[1]: found[0] for found in _CONSTANT.finditer(shared)}
    shared = _CONSTANT.sub("", shared)

    def piece(functions: dict[str, str]) -> str:
        own = "".join(functions.values())
        named = set(re.findall(r'@(?:"[^"]*"|[-\w.$]+)', own)).difference(functions)
        return "".join([own, *(x for name, x in (declarations | constants).items() if name in named), shared])

    return list(map(piece, groups))
