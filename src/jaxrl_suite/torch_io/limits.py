"""Refusing a file, and bounding how much a small one can become."""

MAX_BYTES = 4 * 2**30
MAX_RATIO = 4
RESAVE = "Save a state_dict() of plain tensors with torch.save, and give that file."


class Refusal(Exception):
    """Why a file is not read, and the remedy. The message continues the file's name."""


def require(condition: object, otherwise: str) -> None:
    """Report damage unless `condition` holds."""
    if not condition:
        raise ValueError(otherwise)


class Allowance:
    """The bytes that one stage of reading may produce from `size` bytes."""

    def __init__(self, size: int) -> None:
        self.limit = self.left = max(MAX_BYTES, MAX_RATIO * size)

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise Refusal(
                f"expands to more than {self.limit / 2**30:.3g} GiB. "
                "If it is not damaged, save it uncompressed or in smaller parts."
            )
