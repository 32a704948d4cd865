"""The one place where an operation picks its device's implementation."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from ferrule.runtime import Stream

P = ParamSpec("P")
T = TypeVar("T")


def for_device(stream: Stream, *, cpu: T, gpu: T) -> T:
    """The class, module or constant that suits the stream's device."""
    return gpu if stream.device.kind == "cuda" else cpu


def dispatch(
    cpu: Callable[Concatenate[Stream, P], T], gpu: Callable[Concatenate[Stream, P], T]
) -> Callable[Concatenate[Stream, P], T]:
    """One operation from its two implementations, whose signatures must agree."""

    def operation(stream: Stream, /, *arguments: P.args, **options: P.kwargs) -> T:
        return for_device(stream, cpu=cpu, gpu=gpu)(stream, *arguments, **options)

    return operation
