"""Bounding how much a small torch file can become."""

from jaxrl_suite.io.limits import Refusal

MAX_BYTES = 4 * 2**30
MAX_RATIO = 4
FREE_INSTRUCTIONS = 1_000_000
RESAVE = "Save a state_dict() of plain tensors with torch.save, and give that file."


def most_instructions(size: int) -> int:
    """Return how long the pickle in a file of `size` bytes may be. A byte can make an object."""
    return max(FREE_INSTRUCTIONS, MAX_RATIO * size)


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
