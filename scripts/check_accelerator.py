"""Check on this machine's accelerator that every trainer and command works, and how fast PPO is.

    python scripts/check_accelerator.py [--only PATTERN ...] [--device DEVICE] [--out FILE]

The check is a list of pieces. A call runs those that FILE does not hold yet, saves each result at
once, and stops within nine minutes. Repeat it to go on.

Exits with 1 if a piece failed, 2 if there is no such device, and 3 if pieces are left.
"""

import argparse
import fnmatch
import hashlib
import json
import signal
import sys
import time
from pathlib import Path

from accelerator.checks import CASES, Checks
from accelerator.commands import CommandError, Commands, OutOfTimeError
from accelerator.speeds import MARK, PEERS, SkippedError, Speeds
from rich.console import Console
from rich.table import Table

BUDGET_SECONDS = 510
_LEAST_SHARE = 0.1
"""No piece starts with less than this share of the budget left."""

FIND_DEVICE = """
import json, sys, jax
platform, _, number = sys.argv[1].partition(":")
found = jax.local_devices(backend=None if platform == "auto" else platform)
device = next(each for each in found if not number or each.id == int(number))
print(json.dumps({"platform": device.platform, "id": device.id, "name": device.device_kind,
                  "jax": jax.__version__}))
"""


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--only", nargs="+", default=["*"], metavar="PATTERN", help="Such as ppo, or '*/resume'.")
    add("--list", action="store_true", help="Name the pieces, and run none.")
    add("--again", action="store_true", help="Forget these pieces' results first.")
    add("--device", default="auto", help="auto, cuda, cuda:N, tpu, tpu:N or cpu.")
    add("--out", type=Path, default=Path("accelerator.json"), help="The results.")
    add("--runs", type=Path, default=Path("runs"), help="Where to make the folder for the runs.")
    add("--budget", type=float, default=BUDGET_SECONDS, help="Seconds for this call.")
    add("--tiny", action="store_true", help="Only show that the pieces run: no thresholds.")
    for peer in PEERS:
        own = Path(".venvs", peer, "bin/python")
        default = own if own.exists() else Path(sys.executable)
        add(f"--{peer}-python", type=Path, default=default, help="(default: %(default)s)")
    return parser


def pieces_of(commands: Commands, args: argparse.Namespace) -> dict:
    """Return the pieces that are asked for. A pattern may leave out a name's last parts."""
    pythons = {peer: getattr(args, f"{peer}_python") for peer in PEERS}
    pythons = {peer: x.absolute() if len(x.parts) > 1 else x for peer, x in pythons.items()}
    groups = [*(Checks(commands, name) for name in CASES), Speeds(commands, pythons)]
    return {
        name: piece
        for group in groups
        for name, piece in group.pieces().items()
        if any(fnmatch.fnmatch(f"{name}/", f"{x.rstrip('/')}/*") for x in args.only)
    }


def run_piece(piece, is_first: bool) -> dict | None:
    """Return a piece's result, or None if it should be tried again with a whole budget."""
    start = time.monotonic()
    try:
        found = piece()
    except SkippedError as error:
        found = {"passed": None, "text": str(error)}
    except CommandError as error:
        if isinstance(error, OutOfTimeError) and not is_first:
            return None
        found = {"passed": False, "text": str(error)}
    return found | {"seconds": time.monotonic() - start}


def verdict(found: dict | None) -> str:
    return {True: "pass", False: "FAIL", None: "skipped"}[found["passed"]] if found else "left"


def table_of(report: dict, names: list[str]) -> Table:
    """Show the pieces that have a result. A peer's has our speed as a multiple of its own."""
    device, results = report["device"], report["pieces"]
    title = f"{device['name']}, JAX {device['jax']}" + ", tiny runs" * report["tiny"]
    table = Table("Piece", "Result", "Found", "Ours ÷ it", title=title)
    for name in filter(results.__contains__, names):
        found, parts, ratio = results[name], name.split("/"), ""
        if parts[0] == "speed":
            table.caption = MARK
            ours = results.get("/".join([*parts[:2], "ours", *parts[3:]]), {})
            if ours is not found and ours.get("passed") and found["passed"]:
                ratio = f"{ours['steps_per_second'] / found['steps_per_second']:.2f}×"
        table.add_row(name, verdict(found), found["text"], ratio)
    return table


def save(report: dict, path: Path) -> None:
    """Replace the results at one stroke, so that a call can be killed at any moment."""
    draft = path.with_name(f"{path.name}.tmp")
    draft.write_text(json.dumps(report, indent=2) + "\n")
    draft.replace(path)


def open_report(commands: Commands, args: argparse.Namespace, refuse) -> dict:
    """Find the device, and return what earlier calls have found on it."""
    try:
        device = commands.python("-c", FIND_DEVICE, args.device)
    except CommandError as error:
        refuse(f"Cannot open --device {args.device}: {error}")
    if device["platform"] == "cpu" and args.device != "cpu":
        refuse("JAX finds no accelerator. Install '.[cuda]' or '.[tpu]', or give --device cpu.")
    number = device.pop("id")
    if device["platform"] != "cpu":  # One card, as the peers have.
        commands.device = f"{device['platform'].replace('gpu', 'cuda')}:{number}"
    report = {"device": device, "tiny": args.tiny}
    try:
        saved = json.loads(args.out.read_text()) if args.out.exists() else report | {"pieces": {}}
        is_alike = saved == report | {"pieces": saved["pieces"]}
    except (ValueError, KeyError, TypeError):
        is_alike = False
    if not is_alike:
        refuse(f"{args.out} holds no results of this device, JAX and size. Give another --out.")
    return saved


def main() -> int:
    parser = make_parser()
    args = parser.parse_args()
    for number in (signal.SIGINT, signal.SIGTERM):  # Exiting ends the command that holds the card.
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    if args.out.is_dir() or not args.out.parent.is_dir():
        parser.error(f"--out {args.out} should be a file in a folder that exists.")
    commands = Commands(
        args.runs.absolute(), args.device, time.monotonic() + args.budget, args.tiny
    )
    if not (names := list(pieces_of(commands, args))):
        parser.error(f"No piece matches {' '.join(args.only)}. --list names them.")
    if args.list:
        print(*names, sep="\n")
        return 0

    commands.folder /= "accelerator"
    try:
        commands.folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"Cannot keep runs under --runs {args.runs}: {error.strerror}.")
    report = open_report(commands, args, parser.error)
    # Runs of another device or size must not stand in for these.
    commands.folder /= hashlib.sha256(repr((report["device"], args.tiny)).encode()).hexdigest()[:8]
    commands.folder.mkdir(exist_ok=True)
    results, pieces, is_first = report["pieces"], pieces_of(commands, args), True
    for name in names:
        if args.again or verdict(results.get(name)) == "skipped":
            results.pop(name, None)
    save(report, args.out)
    for name in [name for name in names if name not in results]:
        if not is_first and commands.deadline - time.monotonic() < _LEAST_SHARE * args.budget:
            break
        if (found := run_piece(pieces[name], is_first)) is None:
            break
        results[name], is_first = found, is_first and found["passed"] is None
        save(report, args.out)
        print(f"{name}: {verdict(found)} in {found['seconds']:.0f} s", file=sys.stderr, flush=True)

    Console(markup=False, width=None if sys.stdout.isatty() else 160).print(table_of(report, names))
    verdicts = [verdict(results.get(name)) for name in names]
    if (errors := commands.folder / "errors.txt").exists() and {"FAIL", "skipped"} & {*verdicts}:
        print(f"What the failed commands printed is in {errors}.")
    if left := verdicts.count("left"):
        print(
            f"Pieces left: {left} of {len(names)}. Repeat the command, without --again, to go on."
        )
    return 1 if "FAIL" in verdicts else 3 if left else 0


if __name__ == "__main__":
    sys.exit(main())
