"""Train Stable-Baselines3's PPO with the settings of one of our runs, for `jaxrl report`.

Run it with a Python that has Stable-Baselines3 and jaxrl-suite. It says which settings it could
not match. Repeating a command trains the seeds that are not finished.
"""

import argparse
import hashlib
import importlib.util
import json
import re
import shlex
import sys
import time

from sb3_settings import match

from jaxrl_suite.errors import InputError
from jaxrl_suite.io.files import expanded, replacing
from jaxrl_suite.io.redaction import redacted
from jaxrl_suite.report.hiding import without_secrets
from jaxrl_suite.report.readers import read_groups
from jaxrl_suite.report.text import number, setting
from jaxrl_suite.store.folder import RunFolder

SETTINGS = "params.json"
LONGEST_NAME = 255


def parse(argv):
    def count(text):
        value = float(text)
        if not (value.is_integer() and value >= 1):
            raise ValueError(text)
        return int(value)

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("run", metavar="RUN", type=expanded, help="a folder that `jaxrl train` wrote, for PPO")
    add("--out", metavar="DIR", type=expanded, help="where to write the logs (default: RUN-sb3)")
    add(
        "--member",
        metavar="I",
        type=int,
        action="append",
        help="train only this member's setting; may be repeated (default: every setting)",
    )
    add("--seeds", metavar="N", type=count, help="seeds at each setting (default: as the run)")
    add("--seed", metavar="FIRST", type=int, help="the first seed (default: as the run)")
    add("--steps", metavar="N", type=count, help="steps of each seed, in place of total_steps")
    add("--env", metavar="ID", help="a Gymnasium id, or PACKAGE:ID, in place of the run's task")
    add("--device", default="cpu", help="torch's device (default: cpu)")
    add("--threads", metavar="N", type=count, default=1, help="torch's threads (default: 1)")
    add("--dry-run", action="store_true", help="only say what is not matched")
    return parser.parse_args(argv)


def chosen_groups(args):
    """Read the settings to train, each also without its secrets, for names and logs."""
    record = RunFolder(args.run).read_record()
    if (trainer := record.config["trainer"]) != "ppo":
        raise InputError(
            f"{args.run} was trained with trainer={trainer}, and this script trains only PPO. "
            "Give a run of one of the ppo/ presets."
        )
    last = len(record.members) - 1
    for index in args.member or ():
        if not 0 <= index <= last:
            raise InputError(f"{args.run} has no member {index}. Give --member from 0 to {last}.")
    wanted = set(map(str, args.member or range(last + 1)))
    groups = read_groups(args.run)
    pairs = zip(groups, without_secrets(groups), strict=True)
    return [pair for pair in pairs if any(trial.name in wanted for trial in pair[0].trials)]


def plan(args, group, baseline, out):
    """Return each seed's folder and the contents of its settings file."""
    first = (group.trials[0].seed or 0) if args.seed is None else args.seed
    seeds = range(first, first + (args.seeds or len({t.seed for t in group.trials})))
    if not 0 <= seeds[0] <= seeds[-1] < 2**32:
        raise InputError(f"Seeds must lie from 0 to 2**32 − 1, but --seed is {first}.")
    shared = redacted(baseline.settings) | {
        "subject": baseline.subject,
        "not_matched": baseline.not_matched,
    }
    shared["swept"] = group.swept
    jobs = {}
    for seed in seeds:
        name = ",".join(f"{k}={setting(v)}" for k, v in (group.swept | {"seed": seed}).items())
        name = re.sub(r"[^\w=,.+-]+", "_", name)
        if len(name) > LONGEST_NAME:
            name = f"{name[:200]}-{hashlib.sha256(name.encode()).hexdigest()[:8]},seed={seed}"
        jobs[out / name] = shared | {"seed": seed}
    return jobs


def is_done(folder, params):
    """Whether an earlier command has trained this seed. Anything else there is refused."""
    if not (folder.exists() and any(folder.iterdir())):
        return False
    try:
        saved = json.loads((folder / SETTINGS).read_bytes())
    except (OSError, ValueError):
        saved = {}
    status = saved.pop("status", None)
    # Another release may have more keys, and words what is not matched in its own way.
    keys = {key for key in saved.keys() | params.keys() if key.startswith("env_")}
    keys |= (saved.keys() & params.keys()) - {"not_matched"}
    if "seed" not in saved or any(saved.get(key) != params.get(key) for key in keys):
        raise InputError(f"{folder} holds a run with other settings. Give another --out.")
    return status in ("finished", "diverged")


def save(folder, params, status):
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(folder / SETTINGS) as file:
        json.dump(params | {"status": status}, file, indent=1)


def print_not_matched(groups, baselines):
    """Say once what holds for every setting, and then what holds for some."""
    common = [x for x in baselines[0].not_matched if all(x in b.not_matched for b in baselines)]
    own = [
        f"{line}, at {group.name}"
        for group, baseline in zip(groups, baselines, strict=True)
        for line in baseline.not_matched
        if line not in common
    ]
    print("Stable-Baselines3 could not match:" if common + own else "Every setting is matched.")
    for line in common + own:
        print(f"  {line}")
    for line in dict.fromkeys(filter(None, (baseline.other_task for baseline in baselines))):
        print(line)


def train_all(args, jobs):
    if not importlib.util.find_spec("stable_baselines3"):
        raise InputError(
            f"{sys.executable} has no Stable-Baselines3. Run: pip install stable-baselines3"
        )
    import sb3_training
    import torch

    torch.set_num_threads(args.threads)
    # This also has torch finish its imports before any clock starts.
    for baseline in {id(baseline): baseline for baseline, _ in jobs.values()}.values():
        sb3_training.check(baseline)
    for at, (folder, (baseline, params)) in enumerate(jobs.items(), 1):
        save(folder, params, "running")
        began = time.perf_counter()
        model = sb3_training.train(baseline, params["seed"], folder, args.device)
        seconds = time.perf_counter() - began
        save(folder, params, "finished" if model else "diverged")
        score = read_groups(folder)[0].trials[0].score
        result = f"{number(score)} after {model.num_timesteps:,} steps" if model else "diverged"
        print(f"[{at}/{len(jobs)}] {folder.name}: {result}, {seconds:.1f} s", flush=True)


def run(args):
    whole_groups, groups = zip(*chosen_groups(args), strict=True)
    baselines = [match(g.settings, g.subject, args.steps, args.env) for g in whole_groups]
    print_not_matched(groups, baselines)
    if args.dry_run:
        return
    whole = args.run.resolve()
    out = args.out or (args.run if args.run.name == whole.name else whole).with_name(
        f"{whole.name}-sb3"
    )
    if any(RunFolder(folder).holds_run() for folder in (out, *out.resolve().parents)):
        raise InputError(f"{out} is, or lies in, a run of ours. Give --out a folder of its own.")
    jobs = {
        folder: (baseline, params)
        for group, baseline in zip(groups, baselines, strict=True)
        for folder, params in plan(args, group, baseline, out).items()
        if not is_done(folder, params)
    }
    if jobs:
        train_all(args, jobs)
    else:
        print(f"These seeds are trained already, in {out}.")
    print(f"Next: {shlex.join(['jaxrl', 'report', str(args.run), str(out)])}")


def main(argv=None):
    """Return the exit code."""
    try:
        run(parse(argv))
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("Stopped. Repeat the command to train the unfinished seeds.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
