"""IR for code that only counts and follows pointers. Every value is a 64-bit word, and the Python reads like C."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torqline._backends.llvm.ir import Function


def _binary(instruction: str) -> Callable[[Word, Word | int], Word]:
    def method(self: Word, other: Word | int) -> Word:
        value = self.f.value(f"{instruction} i64 {self}, {other}")
        return Word(self.f, self.f.value(f"zext i1 {value} to i64") if "icmp" in instruction else value)

    return method


class Word:
    """A number or an address. `word[i]` is the word in memory i words after it. Comparisons are unsigned."""

    def __init__(self, f: Function, name: str) -> None:
        self.f, self._name = f, name

    def __str__(self) -> str:
        return self._name

    __add__, __sub__, __mul__, __and__, __or__ = map(_binary, ("add", "sub", "mul", "and", "or"))
    __lt__, __le__, equals, differs = (_binary(f"icmp {x}") for x in ("ult", "ule", "eq", "ne"))

    def pointer(self, index: Word | int = 0) -> str:
        return self.f.value(
            f"getelementptr i64, ptr {self.f.value(f'inttoptr i64 {self} to ptr')}, i64 {index}"
        )

    def __getitem__(self, index: Word | int) -> Word:
        return Word(self.f, self.f.load("i64", self.pointer(index)))

    def __setitem__(self, index: Word | int, value: Word | int) -> None:
        self.f.store("i64", str(value), self.pointer(index))

    def __call__(self, *arguments: Word | int, result: str = "i64") -> Word:
        listed = ", ".join(f"i64 {argument}" for argument in arguments)
        return Word(self.f, self.f.value(f"call {result} {self.pointer()}({listed})"))


class Procedure(Function):
    """A function of words that returns one. It ends with the label `refuse`, where `require` goes if it fails."""

    def __init__(self, name: str, *parameters: str) -> None:
        super().__init__(f"i64 @{name}({', '.join(f'i64 %{x}' for x in parameters)})")
        self.parameters = [Word(self, f"%{x}") for x in parameters]

    def word(self, value: int | str) -> Word:
        return Word(self, str(value))

    def stack(self, words: int) -> Word:
        """The address of so many words. Call it before any branch."""
        return self.word(self.value(f"ptrtoint ptr {self.value(f'alloca [{words} x i64], align 64')} to i64"))

    def choose(self, condition: Word, if_true: Word | int, otherwise: Word | int) -> Word:
        test = self.value(f"icmp ne i64 {condition}, 0")
        return self.word(self.value(f"select i1 {test}, i64 {if_true}, i64 {otherwise}"))

    def require(self, condition: Word, otherwise: str = "refuse") -> None:
        test = self.value(f"icmp ne i64 {condition}, 0")
        self.line(f"br i1 {test}, label {test}.on, label %{otherwise}\n{test[1:]}.on:")

    @contextmanager
    def when(self, condition: Word) -> Iterator[None]:
        after = f"after{len(self._lines)}"
        self.require(condition, after)
        yield
        self.line(f"br label %{after}\n{after}:")

    @contextmanager
    def each(self, start: Word | int, stop: Word) -> Iterator[Word]:
        with self.when(self.word(str(start)) < stop), self.loop(str(start), str(stop)) as counter:
            yield self.word(counter)

    def give(self, value: Word | int) -> None:
        """Returns."""
        self.line(f"ret i64 {value}\nunreached{len(self._lines)}:")

    def label(self, name: str) -> None:
        self.line(f"br label %{name}\n{name}:")
