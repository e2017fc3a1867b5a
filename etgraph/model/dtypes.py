"""Element types, spelled as in Python whichever C++ spelling a trace uses."""

from __future__ import annotations

TENSOR_LIST = "TensorList"

_TYPES: dict[str, tuple[int, tuple[str, ...]]] = {
    "float64": (8, ("double",)),
    "float32": (4, ("float",)),
    "float16": (2, ("half",)),
    "bfloat16": (2, ()),
    "int64": (8, ("long", "long int", "long long", "long long int", "__int64", "int64_t")),
    "int32": (4, ("int",)),
    "int16": (2, ("short", "short int")),
    "int8": (1, ("signed char", "char")),
    "uint8": (1, ("unsigned char", "byte")),
    "bool": (1, ()),
    "complex64": (8, ("complex<float>", "complexfloat")),
    "complex128": (16, ("complex<double>", "complexdouble")),
}
_NAMES = {spelling: name for name, (_, spellings) in _TYPES.items() for spelling in spellings}


def dtype_name(spelling: str) -> str:
    key = spelling.lower().removeprefix("struct ").removeprefix("c10::").removeprefix("at::").removeprefix("torch.")
    return _NAMES.get(key, key.replace(",", " "))


def item_size(dtype: str) -> int | None:
    if dtype.startswith("float8"):
        return 1
    return _TYPES[dtype][0] if dtype in _TYPES else None
