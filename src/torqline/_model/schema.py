"""How the parts of a model are declared."""

from dataclasses import dataclass
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True)
def record(cls: type[T]) -> type[T]:
    """A frozen dataclass with slots. Pickles hold its fields by position, so a new one goes last, with a default."""
    made: Any = dataclass(frozen=True, slots=True)(cls)
    made.__setstate__ = lambda self, state: self.__init__(*state)
    return made  # type: ignore[no-any-return]
