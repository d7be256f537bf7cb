"""Refusing a file, and the limits that several readers share. docs/formats.md lists them all."""

MAX_TEXT = 4_000_000
"""The bytes of a file that is typed, such as a config, and of a table's first line."""
MAX_CELL = 131_072
"""The characters of a table's cell, which is the limit of Python's `csv`."""
MAX_VALUES = 1_000_000
MAX_DEPTH = 32
MAX_KEY = 500
"""The characters of a dotted key. Every key in a section repeats the section's."""

FREE_BYTES = 128 * 2**20
MAX_PACKING = 100
"""How many times its size a file may unpack to, past `FREE_BYTES`. Zeros reach 1,000."""


class Refusal(Exception):
    """Why a file is not read, and the remedy. The message continues the file's name."""


def require(condition: object, otherwise: str) -> None:
    """Report damage unless `condition` holds."""
    if not condition:
        raise ValueError(otherwise)


def check_packing(packed: int, unpacked: int) -> None:
    """Refuse a zip bomb. Pictures pack as tightly as one, so this is for numbers and text."""
    if unpacked > max(FREE_BYTES, MAX_PACKING * packed):
        raise Refusal(
            f"expands to more than {FREE_BYTES // 2**20} MiB and {MAX_PACKING} times its size, as "
            "a zip bomb does. If you trust it, save it uncompressed."
        )
