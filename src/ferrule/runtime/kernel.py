"""A kernel's code, independent of any device."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence

from ferrule.driver import nvrtc
from ferrule.driver.protocol import Driver, Program, kernel_error
from ferrule.errors import InputError, UnavailableError
from ferrule.runtime import cache
from ferrule.runtime.signature import Signature, from_codes, parse, spell

_PTX_PARAMETER = re.compile(r"\.param\b[^,]*?\.[busf](\d+)\b[^,\[]*(?:\[(\d+)\])?")


class Kernel:
    """CUDA C++, compiled when it is first launched on a device.

    `name` is a `__global__` function or a template instance. `headers` maps include names to text.
    `signature` lists the parameter types; where NVRTC is installed it can be left out. `cpu` is
    what the CPU device runs instead: it is called once per launch, with NumPy views and numbers.
    """

    def __init__(
        self,
        source: str | None,
        name: str,
        *,
        signature: str | None = None,
        cpu: Callable[..., object] | None = None,
        options: Sequence[str] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        if not isinstance(source, str | None) or not isinstance(name, str) or not name:
            raise InputError(
                f"Kernel takes its source and its name as text, not {type(source).__name__} and "
                f"{name!r}. For a file, pass path.read_text()."
            )
        if source is None and (cpu is None or signature is None):
            raise InputError(f"Kernel {name!r} has no source, so it needs cpu= and signature=.")
        if cpu is not None and not callable(cpu):
            raise InputError(f"cpu= of kernel {name!r} must be a function, not {cpu!r}.")
        self._name = name
        self._source = source
        self._ptx: str | None = None
        self._declared = None if signature is None else parse(signature)
        self._cpu = cpu
        self._options = (options,) if isinstance(options, str) else tuple(options)
        self._headers = dict(headers or {})

    @classmethod
    def from_ptx(
        cls,
        ptx: str | bytes,
        name: str,
        signature: str,
        *,
        cpu: Callable[..., object] | None = None,
    ) -> Kernel:
        """PTX keeps no types, so `signature` can be checked only for its count and sizes."""
        kernel = cls("", name, cpu=cpu)
        kernel._declared = parse(signature)
        if not isinstance(ptx, str | bytes):
            raise InputError(f"from_ptx takes text, not {type(ptx).__name__}.")
        kernel._ptx = (ptx if isinstance(ptx, str) else ptx.decode(errors="replace")).rstrip("\0")
        return kernel

    @property
    def name(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return (
            f"<Kernel {self._name}({'...' if self._declared is None else spell(self._declared)})>"
        )

    def _compile(self, target: str) -> nvrtc.Compiled:
        """Compile for a target such as "sm_80", with or without a GPU."""
        return cache.compiled(self._source or "", self._name, target, self._options, self._headers)

    def _host_program(self) -> tuple[Program, Signature]:
        if self._cpu is None:
            raise UnavailableError(
                f"Kernel {self._name!r} cannot run on the CPU device. Give it a cpu= function, or "
                "launch it on Device('cuda')."
            )
        signature = self._declared
        if signature is None:
            nvrtc.version(f"pip install 'ferrule[cu13]', or give {self._name!r} a signature=")
            signature = from_codes(self._compile(nvrtc.architecture((9, 0))).parameters)
        return Program(self._name, function=self._cpu), signature

    def _check_ptx(self, ptx: str, sizes: tuple[int, ...]) -> None:
        code = re.sub(r"//[^\n]*|/\*.*?\*/", "", ptx, flags=re.DOTALL)
        entries = dict(re.findall(r"\.entry\s+([\w$%]+)\s*(?:\(([^)]*)\))?", code))
        if entries and self._name not in entries:
            raise kernel_error(
                "entry",
                f"The PTX has no entry point {self._name!r}. It has: {', '.join(entries)}.",
            )
        found = _PTX_PARAMETER.findall(entries.get(self._name, ""))
        real = tuple(int(bits) // 8 * int(count or 1) for bits, count in found)
        if entries and real != sizes:  # With no entry at all, the driver reports what is wrong.
            raise InputError(
                f"{self!r} has parameters of {sizes} bytes, but its PTX takes {real}. "
                "Correct the signature."
            )


def program_of(kernel: Kernel, driver: Driver) -> tuple[Program, Signature]:
    """What `driver` loads, and the parameters that it takes. Compiles if need be."""
    if driver.kind == "cpu":
        return kernel._host_program()
    if kernel._source is None:
        raise UnavailableError(
            f"Kernel {kernel._name!r} has only a cpu= function. Give it a CUDA source, or launch "
            "it on Device('cpu')."
        )
    if kernel._ptx is not None and kernel._declared is not None:
        sizes = _sizes(kernel._declared)
        kernel._check_ptx(kernel._ptx, sizes)
        return Program(kernel._name, kernel._ptx.encode(), sizes), kernel._declared
    compiled = kernel._compile(nvrtc.architecture(driver.limits.compute_capability))
    real = from_codes(compiled.parameters)
    if kernel._declared not in (None, real):
        raise InputError(
            f"{kernel!r} is declared otherwise than in its source, which has ({spell(real)}). "
            "Correct signature=, or leave it out."
        )
    return Program(compiled.entry, compiled.image, _sizes(real)), real


def _sizes(signature: Signature) -> tuple[int, ...]:
    return tuple(parameter.nbytes for parameter in signature)
