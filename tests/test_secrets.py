"""A secret stays in the run's own config."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from jaxrl_suite import Logger, RunError, load_run, train
from jaxrl_suite.io.redaction import redacted, scrubbed
from tests.support.helpers import TOY, before_each_chunk, call
from tests.support.sinks import offline_wandb  # noqa: F401

SECRET = "hunter2Xq"
ENV = """
import gymnax
def make(api_key=None, url="a"):
    env, params = gymnax.make("CartPole-v1")
    return env, params.replace(gravity=9.0 + url.endswith("a"))
"""
TINY = "widths=2 num_envs=2 rollout_steps=16 minibatch_size=32 epochs=1 total_steps=64"


def holders(folder="."):
    """List the files that hold the secret, looking inside archives of arrays too."""
    found = set()
    for path in (path for path in Path(folder).rglob("*") if path.is_file()):
        data = path.read_bytes() + bytes(path)
        if path.suffix == ".npz":
            with np.load(path) as arrays:
                data += b"".join(array.tobytes() for array in arrays.values())
        if any(SECRET.encode(form) in data for form in ("utf-8", "utf-32-le")):
            found.add(path.as_posix())
    return found


@pytest.mark.parametrize(
    ("key", "value", "shown"),
    [
        *((key, SECRET, "***") for key in ("api_key", "apiKey", "DB_PASSWORD", "hf_token", "key")),
        *((key, "abc", "***") for key in ("db_pass", "pw", "password_prod", "openai_key")),
        *((key, "Dense_v2", "Dense_v2") for key in ("reward_key", "obsKey", "bypass", "monkey")),
        ("token", 987654321, "***"),
        ("dsn", "postgres://me:ab/cd@host/db", "postgres://***@host/db"),
        ("headers", ["Authorization: Bearer sk-1"], ["Authorization: Bearer ***"]),
        ("credentials.user", "me", "***"),
        ("headers.Authorization", "Bearer x", "***"),
        ("password", 1234, "***"),
        ("secrets", ["a", "b"], ["***", "***"]),
        ("url", "postgres://me:p@ss@host/db", "postgres://***@host/db"),
        (
            "url",
            "https://host/x?a=1&access_token=abc&b=2",
            "https://host/x?a=1&access_token=***&b=2",
        ),
        *((key, 2, 2) for key in ("eos_token", "max_tokens", "secret_size", "num_keys")),
        ("obs_key", "image", "image"),
        ("use_auth", True, True),
        ("author", "me", "me"),
    ],
)
def test_what_is_a_secret(key, value, shown):
    assert redacted(value, f"env_kwargs.{key}") == shown


def test_a_short_secret_hides_no_other_word():
    assert scrubbed("key 'a' is bad", {"api_key": "a"}) == "key '***' is bad"


def test_a_caller_s_arguments_are_never_kept(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script.py", "--db-password", SECRET, SECRET])
    train(TOY, out="run", log_to="wandb,tensorboard")
    assert list(Path("run").glob("wandb/offline-run-*/*.wandb"))
    assert holders() == set()


def test_a_logger_s_secrets_stay_in_its_folder():
    with Logger(".", params={"db_password": SECRET}, log_to="wandb,tensorboard") as logger:
        logger.record("x", 1)
        logger.dump()
    assert holders() == {"run_0/params.json"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [f"env_kwargs.api_key={SECRET}", f"--sweep env_kwargs.url=db://me:{SECRET}@a,db://me:x@b"],
)
def test_a_secret_reaches_nothing_that_is_made_to_be_shared(given, capfd, monkeypatch):
    Path("env.py").write_text(ENV)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    lines = (
        f"train ppo/cartpole env=env.py:make {given} {TINY} normalize_observations=false "
        "log_to=wandb,tensorboard --seeds 2 --dataset data dataset_checkpoints=2 --out run",
        "record run --trust-code --episodes 1 --out demos.npz",
        "record run --trust-code --episodes 1 --out minari:mine/cartpole-v0",
        "certify run --trust-code --member 0 --environments 8 --return-range 0 500 --out proof",
        "export run --trust-code --to safetensors --out policy.safetensors",
        "export run --trust-code --to onnx --out policy.onnx",
        "export run --trust-code --to torch --out policy.pt",
        "export run --to viskit --out viskit",
        "dataset curate data --test-runs 1 --workers 1",
        "report run --out report.html --csv curves.csv",
    )
    for line in lines:
        code, _, err = call(capfd, *line.split())
        assert code == 0, err
    assert holders() == {"run/config.yaml", "run/run.json"}
    shutil.move("run", "moved")
    assert load_run("moved", trust_code=True).policy()([0, 0, 0, 0]) in (0, 1)


@pytest.mark.slow
def test_a_traceback_in_the_log_hides_a_secret(monkeypatch):
    Path("env.py").write_text(ENV)

    def refuse(_):
        raise PermissionError(f"{SECRET} was refused")

    before_each_chunk(monkeypatch, refuse)
    options = {"env": "env.py:make", "env_kwargs.api_key": SECRET, "widths": [2], "out": "run"}
    with pytest.raises(RunError):
        train("ppo/cartpole", **options)
    assert "PermissionError: *** was refused" in Path("run/log.txt").read_text()
    assert holders() == {"run/config.yaml", "run/run.json"}
