"""Torch's names for element types."""

import ml_dtypes
import numpy as np

# The older types have a storage class each. The others are saved as untyped bytes.
STORAGE_CLASSES = {
    "bool": "BoolStorage",
    "uint8": "ByteStorage",
    "int8": "CharStorage",
    "int16": "ShortStorage",
    "int32": "IntStorage",
    "int64": "LongStorage",
    "float16": "HalfStorage",
    "bfloat16": "BFloat16Storage",
    "float32": "FloatStorage",
    "float64": "DoubleStorage",
    "complex64": "ComplexFloatStorage",
    "complex128": "ComplexDoubleStorage",
}
_UNTYPED = ("uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2")

DTYPES: dict[str, np.dtype] = {
    name: np.dtype(getattr(ml_dtypes, name, name)) for name in (*STORAGE_CLASSES, *_UNTYPED)
}


def swapped(array: np.ndarray) -> np.ndarray:
    """Return a copy with the bytes of each number reversed."""
    if array.dtype.kind == "c":
        return array.byteswap()
    return array.view(f"u{array.itemsize}").byteswap().view(array.dtype)
