"""Seeded values, tables and damage, for tests of properties."""

import contextlib
import csv
import io
import random
import warnings

import pytest

from jaxrl_suite.errors import InputError

WORDS = (
    "a",
    "run 2",
    "été",
    "数据",
    "😀",
    "1e6",
    "007",
    "none",
    "yes",
    "a: b",
    "# c",
    "'",
    '"',
    "\\",
)
PIECES = (
    *"\0\t\n\r \"'#%&*,-.:;<>?@[\\]_{|}~0e\xa0é−\u2028",
    *("", "\r\n", "nan", "inf", "1e999", "9" * 400, "- ", ": ", "<<: ", "&a ", "*a", "---\n"),
    *("!!int ", "!!bool ", "!!float ", "!!set ", "!!binary ", "!!timestamp ", r"\U99999999"),
)


def number(rng):
    if rng.random() < 0.3:
        return rng.randint(-(10 ** rng.randrange(12)), 10 ** rng.randrange(12))
    return rng.uniform(-1, 1) * 10.0 ** rng.randint(-9, 9)


def value(rng, depth=3):
    """What a config can hold."""
    kind = rng.randrange(6 if depth else 4)
    if kind == 4:
        return [value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind == 5:
        return mapping(rng, depth - 1)
    text = "".join(rng.choices(WORDS, k=rng.randrange(3)))
    return (number(rng), number(rng), text, rng.choice([True, False, None]))[kind]


def mapping(rng, depth=3):
    return {key: value(rng, depth) for key in rng.sample(WORDS, rng.randint(1, 4))}


def saved(rng, header, rows, titles=("Results", "# made by hand", "")):
    """A table's bytes, as some editor or spreadsheet might save them."""
    separator = rng.choice(",;\t")
    mark = "." if separator == "," else rng.choice(".,")
    file = io.StringIO()
    quoting, end = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), rng.choice(["\n", "\r\n", "\r"])
    writer = csv.writer(file, delimiter=separator, quoting=quoting, lineterminator=end)
    above = [f"sep={separator}"] * rng.randrange(2) + rng.sample(titles, rng.randrange(3))
    file.writelines(line + end for line in above)
    order, padding = rng.sample(range(len(header)), len(header)), [""] * rng.randrange(2)
    for row in (header, *rows):
        cells = [x if isinstance(x, str) else repr(x).replace(".", mark) for x in row]
        writer.writerow([cells[at] for at in order] + padding)
        if rng.random() < 0.1:
            writer.writerow([""] * (len(row) + len(padding)))
    return file.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))


def mutated(rng, data):
    """Cut, overwrite, repeat or add to a few places of some bytes or text."""
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        piece = rng.choice(PIECES)
        if isinstance(data, bytes):
            piece = rng.choice([piece.encode(), rng.randbytes(1)])
        data = rng.choice(
            [
                data[:at] + piece + data[at:],
                data[:at] + piece + data[at + len(piece) :],
                data[:at] + piece + data[at + len(piece) :],
                data[:at] + data[at + rng.randint(1, 8) :],
                data[:at] + data[max(at - rng.randint(1, 30), 0) :],
                data[:at] if rng.random() < 0.3 else data,
            ]
        )
    return data


@contextlib.contextmanager
def trying(given):
    """Make a warning a failure, and show in any failure what was given."""
    try:
        with warnings.catch_warnings(action="error"):
            yield
    except Exception as error:
        error.add_note(f"Given: {given!r:.2000}")
        raise


def survivors(read, data, count):
    """Read damaged copies, which may raise nothing but `InputError`. List the results."""
    rng, results = random.Random(0), []
    read(data)
    for _ in range(count):
        with trying(damaged := mutated(rng, data)), contextlib.suppress(InputError):
            results.append(read(damaged))
    if len(results) in (0, count):
        pytest.fail("The damage should be refused sometimes, and not always.")
    return results


def is_same(a, b):
    """Equal, and of the same types: 1 is neither 1.0 nor True."""
    if type(a) is not type(b):
        return False
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(is_same(a[key], b[key]) for key in a)
    if isinstance(a, list):
        return len(a) == len(b) and all(map(is_same, a, b))
    return a == b
