"""The one kind of compiled function. `Robot`'s methods, the jobs, the C export and users' own code all use it."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from torqline._backends.call import Call
from torqline._backends.frameworks import Framework
from torqline._backends.kernel import Kernel
from torqline._backends.request import Request, native
from torqline._backends.waiting import compiling
from torqline._base.errors import TorqlineError, in_words, unknown_name
from torqline._base.pickles import reduced
from torqline._trace.definition import Definition, Shape

_OWN_KEYWORDS = ("out", "dtype")
_MODES = {None: None, "forward": True, "reverse": False}


class Function:
    """A function of one row, compiled. Get one from `compile`.

    Call it with its arguments, by position or by name. Their leading axes broadcast. `out=` takes an array for the
    result, or a tuple of them, and `dtype=np.float32` computes in single precision.
    """

    __slots__ = ("__call__", "__weakref__", "_call")  # as a slot, a call runs no Python on its way in
    __call__: Callable[..., Any]

    def __init__(self, call: Call) -> None:
        if not isinstance(call, Call):
            raise TorqlineError("a Function is not made directly. Use torqline.compile.")
        self._call = call
        names = list(call.definition.inputs)

        def resolve(*values: object, out: object = None, dtype: object = None, **named: object) -> Request:
            if named or len(values) != len(names):
                values = _bound(names, values, named)
            return Request(call, {name: [x] for name, x in zip(names, values, strict=True)}, out, dtype)

        self.__call__ = native(lambda *x, **named: resolve(*x, **named).run(), resolve, names, "function")

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name} {shape}" for name, shape in self.inputs.items())
        return f"<Function: {arguments} → {', '.join(map(str, self.outputs))}>"

    def __deepcopy__(self, _: object) -> Function:
        return self

    def __copy__(self) -> Function:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        from torqline._trace.storage import as_text

        call = self._call
        return reduced("stored_function", text=as_text(call.definition, call.parameters), result=call.result)

    @property
    def inputs(self) -> Mapping[str, Shape]:
        """Each argument's shape for one row, by name."""
        return dict(self._call.definition.inputs)

    @property
    def outputs(self) -> tuple[Shape, ...]:
        """Each result's shape for one row."""
        return tuple(self._call.definition.outputs)

    def warm_up(self, dtype: Any = None) -> Function:
        """Makes the code for one row and for batches now, and not on the first call of each; returns self."""
        self._call.warm_up(dtype)
        return self

    def jacobian(
        self, *names: str, value: bool = False, mode: Literal["forward", "reverse"] | None = None
    ) -> Function:
        """The derivative with respect to each named argument, as a function of the same arguments.

        Its shape is the result's, then the argument's. With several results or names, it gives a tuple: for each
        result, one for each name. With `value`, the results themselves come first. The default `mode` is the one
        that takes fewer passes.
        """
        if mode not in tuple(_MODES):
            raise TorqlineError(unknown_name("mode", mode, ("forward", "reverse")))
        if not names:
            raise TorqlineError(f"name the arguments to differentiate by, from {in_words(self.inputs)}.")
        return self._derived("jacobians", self._known(names), _MODES[mode], bool(value))

    def gradient(self, *names: str, value: bool = False) -> Function:
        """`jacobian`, for a function that returns one number."""
        self._check_scalar("gradient")
        return self.jacobian(*names, value=value, mode="reverse")

    def hessian(self, name: str) -> Function:
        """The `jacobian` of the `gradient`."""
        self._check_scalar("Hessian")
        return self.gradient(name).jacobian(name)

    def rollout(
        self, steps: int, *, state: str | Sequence[str] | None = None, each: str | Sequence[str] = ()
    ) -> Function:
        """This function as a step, repeated inside native code. It has the same arguments.

        Args:
            state: the arguments that a step carries on to the next. Its first results are their next values, in
                this order. The default is the first argument.
            each: the arguments that have a value for each step, on a new axis before their own. The rest stay fixed.

        Every result gains such an axis too, and holds its value after each step.
        """
        count = _whole(steps)
        if count < 1:
            raise TorqlineError(f"steps is {steps!r}. Give a whole number of 1 or more.")
        carried = self._known(list(self.inputs)[:1] if state is None else state)
        changing = self._known(each)
        self._known([*carried, *changing])
        if (shapes := tuple(self.inputs[name] for name in carried)) != self.outputs[: len(carried)]:
            cause = (
                f"a step must first return the next {in_words(carried)}: shapes {shapes}, not {self.outputs}."
            )
            raise TorqlineError(
                cause, code="bad-shape", fix="Name the arguments that it carries on with state=."
            )
        return self._derived("repeated", count, carried, changing, result=self._call.result)

    def to_torch(self) -> Any:
        """This function on PyTorch's tensors, which autograd follows."""
        return FrameworkFunction(self, "torch")

    def to_jax(self) -> Any:
        """This function on JAX's arrays, under any of its transformations."""
        return FrameworkFunction(self, "jax")

    def to_casadi(self) -> Any:
        """This function on CasADi's SX, MX and DM."""
        return CasadiFunction(self, "casadi")

    def _derived(self, transform: str, *options: object, result: type[Any] | None = None) -> Function:
        from torqline._backends.derived import derived
        from torqline._trace import transforms

        return Function(derived(self._call, getattr(transforms, transform), *options, result=result))

    def _known(self, names: Any) -> list[str]:
        listed = list(names) if isinstance(names, list | tuple) else [names]
        for name in listed:
            if not isinstance(name, str) or name not in self.inputs:
                raise TorqlineError(unknown_name("argument", name, self.inputs))
            if listed.count(name) > 1:
                raise TorqlineError(f"the argument {name!r} is named twice. Name it once.")
        return listed

    def _check_scalar(self, derivative: str) -> None:
        if self.outputs not in (((),), ((1,),)):
            cause = f"a {derivative} is of one number, but this function gives {', '.join(map(str, self.outputs))}."
            raise TorqlineError(cause, code="bad-shape", fix="Use jacobian, or return the one number.")


class FrameworkFunction:
    """Get one from `Function.to_torch`, `to_jax` or `to_casadi`."""

    def __init__(self, function: Function, framework: str) -> None:
        self.inputs, self.outputs = function.inputs, function.outputs
        call, names = call_of(function), list(function.inputs)

        def resolve(values: Sequence[object], options: dict[str, Any]) -> Request:
            return Request(call, {name: [x] for name, x in zip(names, values, strict=True)}, **options)

        self._function, self._framework = function, Framework(framework)
        self._answer = self._framework.caller(resolve)

    def __call__(self, *values: object, out: object = None, dtype: object = None, **named: object) -> Any:
        return self._answer(_bound(list(self.inputs), values, named), {"out": out, "dtype": dtype})

    def __deepcopy__(self, _: object) -> FrameworkFunction:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr(self._function, f"to_{self._framework.name}"), ()


class CasadiFunction(FrameworkFunction):
    def function(self, name: str = "function") -> Any:
        """As a `casadi.Function`, with the same names for its inputs."""
        backend = self._framework.backend
        inputs = backend.symbols(self.inputs)
        return backend.function(name, inputs, self(**inputs))


def compile(function: Callable[..., Any], /, **shapes: int | Sequence[int]) -> Function:
    """Compiles a function that is written for one row, in ordinary NumPy style.

    Give each argument's shape by its name: 7, (4, 4), or () for a number. The function may call any method of any
    `Robot`, and other compiled functions. It returns an array, a number, or a tuple of those.

    It is run once, here, on symbols. So all that it reads but its arguments is frozen at its present value, and it
    cannot branch on them: use `np.where`.
    """
    names = _argument_names(function, shapes)
    inputs = {name: checked_shape(name, shapes[name]) for name in names}
    with compiling():
        from torqline._trace.tracing import traced_definition

        return _of(*traced_definition(lambda *x: function(**dict(zip(names, x, strict=True))), inputs))


def _argument_names(function: object, shapes: Mapping[str, object]) -> list[str]:
    """Those that have a shape, in the function's order."""
    try:
        parameters = inspect.signature(function).parameters  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise TorqlineError(
            f"compile takes a Python function with named arguments, not {function!r}."
        ) from None
    named = {name: x for name, x in parameters.items() if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)}
    takes_any = any(x.kind is x.VAR_KEYWORD for x in parameters.values())
    for name in shapes:
        if name in _OWN_KEYWORDS:
            raise TorqlineError(f"a compiled function has its own {name}=. Give that argument another name.")
        if name not in named and not takes_any:
            raise TorqlineError(unknown_name("argument", name, named))
    missing = [name for name, x in named.items() if x.default is x.empty and name not in shapes]
    if missing or not shapes:
        which, example = in_words(missing) or "an argument", (missing or ["x"])[0]
        raise TorqlineError(f"give the shape of {which} for one row, as in {example}=3, or () for a number.")
    return [name for name in {**named, **shapes} if name in shapes]


def _whole(value: Any) -> int:
    """A whole number, or else −1."""
    with suppress(TypeError):
        return -1 if isinstance(value, bool) else operator.index(value)
    return -1


def checked_shape(name: str, given: Any) -> Shape:
    shape = tuple(map(_whole, given if isinstance(given, list | tuple) else [given]))
    if min(shape, default=1) < 1:
        hint = f" For an array like this one, give {given.shape}." if isinstance(given, np.ndarray) else ""
        fix = f"Give a size, a tuple of sizes, or () for a number.{hint}"
        raise TorqlineError(f"the shape of {name} is {given!r}.", code="bad-shape", fix=fix)
    return shape


def _of(definition: Definition, result: type[Any] | None = None) -> Function:
    return Function(Call(Kernel(definition), (), result))


@lru_cache(maxsize=16)  # so a function that is unpickled for each task compiles once
def stored_function(text: str, result: type[Any] | None) -> Function:
    """What a pickle of a Function loads as."""
    from torqline._trace.storage import from_text

    return _of(from_text(text), result)


def _bound(names: list[str], values: tuple[object, ...], named: dict[str, object]) -> tuple[object, ...]:
    if len(values) > len(names) or set(named) != set(names[len(values) :]):
        raise TypeError(f"this function takes {', '.join(names)}: each once, by position or by name.")
    return (*values, *(named[name] for name in names[len(values) :]))


def call_of(function: Function) -> Call:
    """What is behind a function, for the jobs that repeat it through time or write it as C."""
    return function._call  # noqa: SLF001
