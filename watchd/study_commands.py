"""What a study says of a command that it wraps: its arguments, and where its time, outputs and metrics are found."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0}
# What libraries size their thread pools by. Sums give other bits on other counts.
THREAD_VARIABLES = (
    *(f"{library}_NUM_THREADS" for library in ("OMP", "MKL", "OPENBLAS", "NUMEXPR", "NUMBA", "RAYON")),
    *("VECLIB_MAXIMUM_THREADS", "NPROC"),
)
# The numbers that a file may hold, with the bytes of each.
WIDTHS = {
    "bool": 1,
    **{f"{kind}{8 * width}": width for kind in ("int", "uint") for width in (1, 2, 4, 8)},
    **{f"float{8 * width}": width for width in (2, 4, 8)},
    "bfloat16": 2,
    "complex64": 8,
    "complex128": 16,
}


@dataclass(frozen=True)
class Field:
    """A value, by its dotted path, in the JSON that a command prints or writes to `file`."""

    path: str
    _: KW_ONLY
    file: str | None = None
    where: Mapping[str, Any] | None = None
    unit: str = ""
    better: str | None = "lower"
    kind: str = "measured"
    threshold: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.path, str) or not isinstance(self.file, (str, type(None))):
            raise TypeError('a Field\'s path and file are strings, as in Field("latency.ms", file="report.json")')
        if not isinstance(self.where, (Mapping, type(None))):
            raise TypeError(f'where is a dict, as in {{"name": "fused"}}, not {self.where!r}')


@dataclass(frozen=True)
class File:
    """A file that a command writes, or "-" for all that it prints. `dtype` makes an array of raw numbers."""

    path: str
    _: KW_ONLY
    dtype: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.path, str) or not self.path:
            raise TypeError(f'a File\'s path is a string, as in File("out.npy"), not {self.path!r}')
        if self.dtype is not None and self.dtype not in WIDTHS:
            raise ValueError(f"dtype is one of {', '.join(WIDTHS)}, not {self.dtype!r}")


Arguments = Sequence[Any] | Callable[..., Sequence[Any]]
Outputs = Field | File | Mapping[str, Field | File] | None


@dataclass(frozen=True)
class Command:
    argv: Arguments
    time: Field | None
    stages: Mapping[str, Field]
    outputs: Outputs
    metrics: Mapping[str, Field]
    env: Mapping[str, Any]
    cwd: str

    def __post_init__(self) -> None:
        if not callable(self.argv):
            refuse_non_list(self.argv)
        for option, kinds in (("stages", (Field,)), ("metrics", (Field,)), ("outputs", (Field, File))):
            given = getattr(self, option)
            if option == "outputs" and (given is None or isinstance(given, kinds)):
                continue
            if not isinstance(given, Mapping) or not all(
                isinstance(name, str) and isinstance(pick, kinds) for name, pick in given.items()
            ):
                wanted = " or ".join(f"{kind.__name__}(…)" for kind in kinds)
                raise TypeError(f"{option} is a dict that gives each name a {wanted}, not {given!r}")
        if self.time is not None and not isinstance(self.time, Field):
            raise TypeError(f'time is a Field, as in Field("latency", unit="ms"), not {self.time!r}')
        for field in (*filter(None, [self.time]), *self.stages.values()):
            if field.unit not in SECONDS:
                raise ValueError(
                    f"the time {field.path!r} needs unit= 'ns', 'us', 'ms', 's' or 'min', not {field.unit!r}"
                )


def refuse_non_list(argv: Any) -> None:
    if not isinstance(argv, (list, tuple)) or not argv:
        raise TypeError(
            f'a command is a list of arguments, as in ["python", "bench.py"], not {argv!r}; no shell splits it'
        )
