"""Has the compiler say what type each of a kernel's parameters has, whatever typedefs, macros and templates made it.

Some templates are added after the user's text. They turn the kernel's type into a list of numbers, and that list is the
argument of a variable template. NVRTC gives the variable's mangled name, from which the numbers are read.
"""

from __future__ import annotations

import re

import attrs

from .unit import C_TYPES

_DTYPES = tuple(C_TYPES)
# What has no dtype gets one of these in its place.
_OTHERS = ("char", "struct", "void", "pointer")
_ELEMENTS = (*_DTYPES, *_OTHERS)
_VECTORS = {
    "char": "int8",
    "uchar": "uint8",
    "short": "int16",
    "ushort": "uint16",
    "int": "int32",
    "uint": "uint32",
    "long": "int64",
    "ulong": "uint64",
    "longlong": "int64",
    "ulonglong": "uint64",
    "float": "float32",
    "double": "float64",
}
_STRUCTS = {
    **{name: dtype for dtype, name in C_TYPES.items() if name.startswith("__")},
    "__half2": "float16",
    "__nv_bfloat162": "bfloat16",
    **{f"__nv_fp8x{lanes}_e4m3": "float8_e4m3fn" for lanes in (2, 4)},
    **{f"__nv_fp8x{lanes}_e5m2": "float8_e5m2" for lanes in (2, 4)},
}
_KNOWN = {
    **{name: dtype for dtype, name in C_TYPES.items()},
    **{f"{name}{lanes}": dtype for name, dtype in _VECTORS.items() for lanes in (1, 2, 3, 4)},
    **_STRUCTS,
    "long": "int64",
    "unsigned long": "uint64",
    "char": "char",
    "void": "void",
}

# The user's macros hold here too, so every name starts with "tunefork_".
_TEMPLATES = """
template <class tunefork_T> struct tunefork_bare { using tunefork_is = tunefork_T; };
template <class tunefork_T> struct tunefork_bare<const tunefork_T> : tunefork_bare<tunefork_T> {};
template <class tunefork_T> struct tunefork_bare<volatile tunefork_T> : tunefork_bare<tunefork_T> {};
template <class tunefork_T> struct tunefork_bare<const volatile tunefork_T> : tunefork_bare<tunefork_T> {};
template <class tunefork_T> struct tunefork_bare<tunefork_T *__restrict__> : tunefork_bare<tunefork_T *> {};
template <unsigned long long tunefork_N> struct tunefork_number {
  static constexpr unsigned long long tunefork_is = tunefork_N;
};
template <class tunefork_T, bool = __is_enum(tunefork_T)> struct tunefork_element : tunefork_number<%(struct)d> {};
template <class tunefork_T> struct tunefork_element<tunefork_T *, false> : tunefork_number<%(pointer)d> {};
%(elements)s
template <class tunefork_T> struct tunefork_element<tunefork_T, true>
    : tunefork_element<__underlying_type(tunefork_T)> {};
template <class tunefork_T, unsigned long long tunefork_N> struct tunefork_element<tunefork_T[tunefork_N], false>
    : tunefork_element<typename tunefork_bare<tunefork_T>::tunefork_is> {};
template <class tunefork_T, class = void> struct tunefork_alignment : tunefork_number<1> {};
template <class tunefork_T> struct tunefork_alignment<tunefork_T, decltype(void(sizeof(tunefork_T)))>
    : tunefork_number<alignof(tunefork_T)> {};
template <class tunefork_T> struct tunefork_code
    : tunefork_number<(sizeof(tunefork_T) << 16) + (tunefork_element<tunefork_T>::tunefork_is << 8)> {};
template <class tunefork_T> struct tunefork_code<tunefork_T *> : tunefork_number<
    (tunefork_alignment<tunefork_T>::tunefork_is << 16) +
    (tunefork_element<typename tunefork_bare<tunefork_T>::tunefork_is>::tunefork_is << 8) + 1> {};
template <unsigned long long...> struct tunefork_codes {};
template <class> struct tunefork_signature;
template <class... tunefork_T> struct tunefork_signature<void (*)(tunefork_T...)> {
  using tunefork_is = tunefork_codes<tunefork_code<typename tunefork_bare<tunefork_T>::tunefork_is>::tunefork_is...>;
};
template <class> __device__ char tunefork_probe;
"""

SOURCE = "".join(f"struct {name};\n" for name in _STRUCTS) + _TEMPLATES % {
    "struct": _ELEMENTS.index("struct"),
    "pointer": _ELEMENTS.index("pointer"),
    "elements": "\n".join(
        f"template <> struct tunefork_element<{name}, false> : tunefork_number<{_ELEMENTS.index(element)}> {{}};"
        for name, element in _KNOWN.items()
    ),
}
"""The C++ that follows the user's."""


@attrs.frozen
class ParameterType:
    """The type of one of a kernel's parameters, as far as passing a value needs it."""

    is_pointer: bool
    element: str
    """A dtype's name, or "char", "struct", "void" or "pointer". For a vector such as float4, that of one lane."""
    size: int
    """The bytes of a value. For a pointer, the alignment of what it points to."""


def expression_for(kernel: str) -> str:
    """The name expression that probes a kernel, which is given with its template arguments."""
    return f"&tunefork_probe<tunefork_signature<decltype(&{kernel})>::tunefork_is>"


def read_types(mangled: str) -> tuple[ParameterType, ...]:
    """From the mangled name of that expression."""
    codes = map(int, re.findall(r"Ly(\d+)E", mangled.partition("tunefork_codes")[2]))
    return tuple(ParameterType(bool(code & 1), _ELEMENTS[code >> 8 & 0xFF], code >> 16) for code in codes)
