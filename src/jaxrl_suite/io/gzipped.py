"""What gzip data would unpack to, found without holding it."""

import gzip
from collections.abc import Iterator
from typing import IO

GZIP = b"\x1f\x8b"


def gzip_sizes(raw: IO[bytes]) -> Iterator[tuple[int, int]]:
    """Yield how many bytes have been read and unpacked so far, and at the end rewind.

    The size in gzip's trailer can lie. Counting keeps nothing, and checks the checksum.
    """
    with gzip.GzipFile(fileobj=raw, mode="rb") as file:
        while file.read(2**20):
            yield raw.tell(), file.tell()
    raw.seek(0)
