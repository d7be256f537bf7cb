"""A CSV file of numbers in rlpyt's form, which survives a kill or a full disk at any moment."""

import contextlib
import csv
import gzip
import io
import os
import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxrl_suite.errors import InputError
from jaxrl_suite.io.files import replacing, sync

Line = list[str]


class CsvFile:
    """Rows are appended; any other change replaces the file. It is open only during a call.

    At rest it may be compressed, as `path` with `.gz` added. Reading leaves it so, and any change
    unpacks it first. Where both files exist, the plain one is the newer.

    Args:
        path: The file, which need not exist yet.
        counters: Columns that every row must have, as whole numbers.
    """

    def __init__(self, path: Path, counters: Sequence[str] = ()) -> None:
        self.path, self._counters = path, counters
        self._packed = path.with_name(f"{path.name}.gz")

    @property
    def stored(self) -> Path:
        """The file that holds the rows now: `path`, or its compressed form."""
        return self._packed if not self.path.exists() and self._packed.exists() else self.path

    def compress(self) -> None:
        """Replace the file with its gzip."""
        if not self.path.exists():
            return
        with (
            self.path.open("rb") as plain,
            replacing(self._packed, binary=True) as file,
            gzip.GzipFile(self.path.name, "wb", compresslevel=6, fileobj=file, mtime=0) as packed,
        ):
            shutil.copyfileobj(plain, packed)
        self._remove(self.path)

    def _remove(self, replaced: Path) -> None:
        sync(self.path.parent)  # The name of the file that replaces it must be on disk first.
        replaced.unlink()

    def header(self) -> Line:
        """List the columns."""
        return next(self.lines(), [])

    def append(self, columns: Mapping[str, Sequence[float]]) -> None:
        """Add rows, or none of them. A new column goes last, and a cell that is absent is `nan`."""
        header = self.header()
        new = [name for name in columns if name not in header]
        if new or self.stored != self.path:
            header += new
            self._rewrite(header, lambda _: True)
        absent = ["nan"] * len(next(iter(columns.values())))
        text = io.StringIO()
        csv.writer(text).writerows(zip(*(columns.get(k, absent) for k in header), strict=True))
        size = self.path.stat().st_size
        try:
            with self.path.open("a", encoding="utf-8", newline="") as file:
                file.write(text.getvalue())
        except OSError:
            with contextlib.suppress(OSError):
                os.truncate(self.path, size)
            raise

    def sync(self) -> None:
        """Put the rows on disk, as they must be before a checkpoint that covers them."""
        if self.path.exists():
            sync(self.path)

    def is_cut(self) -> bool:
        """Whether the file ends in half a line."""
        if not (self.path.exists() and self.path.stat().st_size):
            return False
        with self.path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read() != b"\n"

    def keep(self, is_kept: Callable[[Line], bool]) -> None:
        """Drop the other rows, and a half-written line."""
        if header := self.header():
            self._rewrite(header, is_kept)

    def rows(self) -> Iterator[dict[str, float]]:
        """Yield rows as the numbers that were appended, integers as integers."""
        lines = self.lines()
        header = next(lines, [])
        for line in lines:
            yield dict(zip(header, self.numbers(line), strict=True))

    def numbers(self, line: Line) -> list[float]:
        """Read a line's cells."""
        try:
            return [_number(cell) for cell in line]
        except ValueError as error:
            raise self._damaged(f"A cell ({error})") from None

    def lines(self) -> Iterator[Line]:
        """Yield the header and then the rows, without a last line that a kill cut short."""
        if not (path := self.stored).exists():
            return
        opened: Any = open if path == self.path else gzip.open
        with opened(path, "rt", encoding="utf-8-sig", errors="replace") as file:  # Any line ends.
            reader = csv.reader(text for text in file if text.endswith("\n"))
            width, counters = 0, [0]
            try:
                for line in filter(lambda line: any(map(str.strip, line)), reader):
                    if not width:
                        width = len(line)
                        counters = [line.index(name) for name in self._counters if name in line]
                        is_sound = len(counters) == len(self._counters)
                    else:
                        is_sound = len(line) == width and all(line[i].isdecimal() for i in counters)
                    if not is_sound:
                        raise self._damaged(f"Line {reader.line_num}")
                    yield line
            except (csv.Error, EOFError, gzip.BadGzipFile, zlib.error):
                raise self._damaged(f"Line {reader.line_num}") from None

    def _damaged(self, part: str) -> InputError:
        return InputError(
            f"{part} of {self.stored} is not as the run wrote it. Put the original back, or move "
            "the file away to go on without its rows."
        )

    def _rewrite(self, header: Line, is_kept: Callable[[Line], bool]) -> None:
        source, lines = self.stored, self.lines()
        padding = ["nan"] * (len(header) - len(next(lines, [])))
        with replacing(self.path) as file:
            writer = csv.writer(file)
            writer.writerow(header)
            writer.writerows(line + padding for line in lines if is_kept(line))
        if source != self.path:
            self._remove(source)


def _number(cell: str) -> float:
    return int(cell) if cell.removeprefix("-").isdecimal() else float(cell.strip() or "nan")
