"""The flags in params.txt, as our keys and back."""

import ast
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_suite.errors import InputError
from jaxrl_suite.io.json_text import parse_json

FILE = "params.txt"
Flags = dict[str, Any]

MLP_GAINS = (5 / 3, 1.414)
ENCODER_ARGS = {
    "nature": ("base_channels",),
    "impala": ("n_block", "down_sample"),
    "mlp": (),
    "rtg": (),
}
"""The original's encoders, and their options, which have the same names here."""


class Flag(NamedTuple):
    """A flag that is one key of ours.

    Attributes:
        key: Ours.
        default: The original's.
        words: Its values that are spelt otherwise here. -1 stands for any negative number.
    """

    key: str
    default: Any
    words: Mapping[Any, Any] = {}

    def ours(self, value: Any) -> Any:
        """Translate one of the original's values."""
        word = -1 if isinstance(value, int | float) and value < 0 else value
        return next((ours for theirs, ours in self.words.items() if theirs == word), value)

    def theirs(self, value: Any) -> Any:
        """Translate one of our values."""
        return next((theirs for theirs, ours in self.words.items() if ours == value), value)


_NEGATIVE_IS_OFF, _ZERO_IS_OFF = {-1: None}, {0: None}

FLAGS = {
    "agents": Flag("num_envs", 256),
    "n_steps": Flag("rollout_steps", 256),
    "gamma": Flag("gamma", 0.999),
    "lambda_policy": Flag("lambda_policy", 0.95),
    "lambda_value": Flag("lambda_value", 0.95),
    "ppo_epsilon": Flag("clip_epsilon", 0.2),
    "ppo_epsilon_anneal": Flag("anneal_clip_epsilon", False),
    "entropy_bonus": Flag("entropy_bonus", 0.01),
    "entropy_anneal": Flag("anneal_entropy_bonus", False),
    "ppo_vf_coef": Flag("value_coef", 0.5),
    "advantage_epsilon": Flag("advantage_epsilon", 1e-8),
    "advantage_clipping": Flag("advantage_clip", None),
    "max_grad_norm": Flag("max_grad_norm", 20.0),
    "max_micro_batch_size": Flag("micro_batch_size", 512),
    "policy_opt_adam_beta1": Flag("adam_beta1", 0.9),
    "policy_opt_adam_beta2": Flag("adam_beta2", 0.999),
    "policy_opt_adam_epsilon": Flag("adam_epsilon", 1e-5),
    "model_architecture": Flag("architecture", "dual"),
    "model_head_scale": Flag("policy_head_scale", 0.1),
    "model_head_bias": Flag("head_bias", True),
    "precision": Flag("precision", "medium"),
    "checkpoint_every": Flag("checkpoint_every", 10_000_000),
    "observation_scaling": Flag("observation_scaling", "scaled"),
    "observation_normalization": Flag("normalize_observations", False),
    "observation_normalization_epsilon": Flag("observation_epsilon", 0.003),
    "freeze_observation_normalization": Flag("freeze_observation_normalization", False),
    "env_reward_normalization": Flag("normalize_rewards", "rms", {"rms": True, "off": False}),
    "env_reward_normalization_clipping": Flag("reward_clip", 10.0, _NEGATIVE_IS_OFF),
    "env_warmup_period": Flag("warmup_steps", 250),
    "env_repeated_action_penalty": Flag("repeated_action_penalty", 0, _ZERO_IS_OFF),
    "env_max_repeated_actions": Flag("max_repeated_actions", 100),
    "distil_beta": Flag("distil.beta", 1.0),
    "distil_loss": Flag("distil.loss", "kl_policy"),
    "distil_value_loss": Flag("distil.value_loss", "mse"),
    "distil_target": Flag("distil.target", "value"),
    "distil_adv_lambda": Flag("distil.target_lambda", 0.6),
    "distil_period": Flag("distil.period", 1),
    "distil_order": Flag("distil.order", "after_policy"),
    "distil_batch_size": Flag("distil.batch_size", -1, _NEGATIVE_IS_OFF),
    "distil_max_heads": Flag("distil.max_heads", -1, _NEGATIVE_IS_OFF),
    "rnd_enabled": Flag("rnd.enabled", False),
    "rnd_experience_proportion": Flag("rnd.experience_proportion", 0.25),
    "gamma_int": Flag("rnd.gamma", 0.99),
    "ir_scale": Flag("rnd.scale", 0.3),
    "ir_propagation": Flag("rnd.propagation", True),
    "ir_center": Flag("rnd.center", False),
    "tvf_enabled": Flag("tvf.enabled", False),
    "tvf_gamma": Flag("tvf.gamma", None),
    "tvf_value_heads": Flag("tvf.value_heads", 128),
    "tvf_max_horizon": Flag("tvf.max_horizon", 30_000, _NEGATIVE_IS_OFF),
    "tvf_head_spacing": Flag("tvf.head_spacing", "geometric"),
    "tvf_return_mode": Flag("tvf.return_mode", "advanced"),
    "tvf_return_distribution": Flag("tvf.return_distribution", "exponential"),
    "tvf_return_samples": Flag("tvf.return_samples", 8),
    "tvf_return_use_log_interpolation": Flag("tvf.log_interpolation", False),
    "tvf_coef": Flag("tvf.coef", 1.0),
    "tvf_include_ext": Flag("tvf.include_ext", False),
    "tvf_head_weighting": Flag("tvf.head_weighting", "off", {"off": "uniform"}),
    "tvf_horizon_dropout": Flag("tvf.horizon_dropout", 0, _ZERO_IS_OFF),
    "tvf_trimming": Flag("tvf.trimming", "off", {"off": None}),
    "tvf_trimming_mode": Flag("tvf.trimming_mode", "average"),
    "tvf_trim_clip": Flag("tvf.trim_clip", -1, _NEGATIVE_IS_OFF),
    "tvf_trim_advantages": Flag("tvf.trim_advantages", "trimmed"),
    "tvf_eta_minh": Flag("tvf.eta_minh", 128),
    "tvf_eta_buffer": Flag("tvf.eta_buffer", 32),
    "tvf_eta_percentile": Flag("tvf.eta_percentile", 90.0),
    "tvf_feature_sparsity": Flag("tvf.feature_sparsity", 0, _ZERO_IS_OFF),
    "tvf_feature_window": Flag("tvf.feature_window", -1, _NEGATIVE_IS_OFF | _ZERO_IS_OFF),
}

PHASE_EPOCHS = {"policy": 2, "value": 1, "distil": 2, "rnd": 1}
PHASE_FLAGS = {
    "lr": Flag("learning_rate", 2.5e-4),
    "lr_anneal": Flag("anneal_learning_rate", False),
    "optimizer": Flag("optimizer", "adam"),
    "mini_batch_size": Flag("minibatch_size", 256),
}
"""With `epochs`, the flags that follow each of `policy_opt_`, `value_opt_` and so on."""

_ADAM = ("adam_beta1", "adam_beta2", "adam_epsilon")

LACKING: dict[str, tuple[Any, ...]] = {
    "limit_epochs": (),
    "grad_clip_mode": ("global_norm", "off"),
    "anneal_target_epoch": (),
    "reference_policy": (),
    "override_reward_normalization_gamma": (),
    "env_per_step_termination_probability": (0,),
    "env_deferred_rewards": (0,),
    "distil_force_ext": (False,),
    "distil_delta": (0.1,),
    "distil_l1_scale": (1 / 30,),
    "ir_normalize": (True,),
    "entropy_scaling": ("off", False),
    "replay_size": (0,),
    "aux_opt_epochs": (0,),
    **{f"{part}_enabled": (False,) for part in ("hash", "sns", "gkl", "side")},
}
"""Flags that change training and that we do not translate, with the values that turn them off."""

_DEFAULTS = {
    **{name: flag.default for name, flag in FLAGS.items()},
    **{f"{phase}_opt_epochs": epochs for phase, epochs in PHASE_EPOCHS.items()},
    **{f"{p}_opt_{name}": flag.default for p in PHASE_EPOCHS for name, flag in PHASE_FLAGS.items()},
    "epochs": 50.0,
    "seed": -1,
    "grad_clip_mode": "global_norm",
    "model_encoder": "nature",
    "model_encoder_args": None,
    "model_hidden_units": 256,
    "env_type": "atari",
    "env_name": "Pong",
}
_CHOICES = {"model_encoder": tuple(ENCODER_ARGS), "env_type": ("atari", "procgen", "mujoco")}
_OLDER = ("encoder", "architecture", "hidden_units", "use_tvf", "use_rnd")
_SAME_RUN = "Copy it from the folder of the run that saved the checkpoint."


def read_flags(path: Path) -> Flags:
    """Read params.txt. A flag that it lacks has the original's default."""
    try:
        document = parse_json(path.read_bytes())
    except FileNotFoundError:
        raise InputError(
            f"{path} is missing, and the checkpoint does not record its own flags. {_SAME_RUN}"
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {_SAME_RUN}") from None
    except ValueError as error:
        raise InputError(f"{path} is not JSON: {error}. {_SAME_RUN}") from None
    if not isinstance(document, dict) or _DEFAULTS.keys().isdisjoint(document):
        raise InputError(f"{path} holds none of the flags of the DNA code. {_SAME_RUN}")
    if older := [name for name in _OLDER if name in document]:
        raise InputError(
            f"{path} has the flag {older[0]}, so an earlier version of the DNA code wrote it. Give "
            "its flags their present names, such as model_encoder and tvf_enabled."
        )
    flags = _DEFAULTS | document
    for name, default in _DEFAULTS.items():
        _check_value(path, name, flags[name], default)
    return flags


def _check_value(path: Path, name: str, value: Any, default: Any) -> None:
    """Check what translating relies on. The config checks the rest."""
    if name in _CHOICES and value not in _CHOICES[name]:
        wanted = f"one of {', '.join(_CHOICES[name])}"
    elif isinstance(default, bool) and not isinstance(value, bool):
        wanted = "true or false"
    elif type(default) in (int, float) and not (type(value) in (int, float) and abs(value) < 1e18):
        wanted = "a number"
    else:
        return
    raise InputError(
        f"{path} has {name}={json.dumps(value)}, which should be {wanted}. Correct it."
    )


def _phases(flags: Flags) -> list[str]:
    is_dual = flags["model_architecture"] == "dual"
    distils = is_dual and flags["distil_opt_epochs"] > 0
    runs = {"policy": True, "value": is_dual, "distil": distils, "rnd": flags["rnd_enabled"]}
    return [phase for phase, is_run in runs.items() if is_run]


def to_config(flags: Flags, source: str, *, is_continuous: bool) -> dict[str, Any]:
    """Return the original's recipe by dotted key. A part that is off keeps our defaults."""
    phases = _phases(flags)
    is_on = {"distil": "distil" in phases, "rnd": "rnd" in phases, "tvf": flags["tvf_enabled"]}
    config = {
        flag.key: flag.ours(flags[name])
        for name, flag in FLAGS.items()
        if is_on.get(flag.key.partition(".")[0], True)
    }
    config |= _network(flags, source) | _optimizers(flags, phases)
    config |= {
        "total_steps": round(flags["epochs"] * 1e6),
        "value_head_scale": config["policy_head_scale"],
        "bootstrap_time_limits": False,
        "scale_actions": False,
        "distil.enabled": is_on["distil"],
    }
    if flags["seed"] >= 0:
        config["seed"] = flags["seed"]
    names = "/".join(str(flags.get(name) or "") for name in ("experiment_name", "run_name"))
    config["name"] = "/".join(x for x in names.split("/") if x.strip(".")) or None
    if flags["grad_clip_mode"] == "off":
        config["max_grad_norm"] = None
    if flags["distil_batch_size"] >= flags["agents"] * flags["n_steps"]:
        config.pop("distil.batch_size", None)
    if flags["tvf_gamma"] == flags["gamma"]:
        config.pop("tvf.gamma", None)
    if not is_on["tvf"]:
        config.pop("distil.max_heads", None)
    if is_on["rnd"]:
        config["rnd.channel"] = -1
    if (bound := flags.get("env_reward_clipping") or "off") != "off":
        config |= {"sqrt_rewards": True} if bound == "sqrt" else {"raw_reward_clip": bound}
    if is_continuous:
        config["repeated_action_penalty"] = None
        config |= {"gaussian_ratio": "per_dimension", "entropy_bonus": 0, "clip_actions": False}
    return config


def _network(flags: Flags, source: str) -> dict[str, Any]:
    encoder, units = flags["model_encoder"], flags["model_hidden_units"]
    written = flags["model_encoder_args"] or {}
    try:
        args = dict((ast.literal_eval(written) or {}) if isinstance(written, str) else written)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise InputError(
            f"{source} has model_encoder_args={written!r}, which should be a dict. Correct it."
        ) from None
    if unknown := [name for name in args if name not in ENCODER_ARGS[encoder]]:
        raise InputError(
            f"{source} has {unknown[0]!r} in model_encoder_args, and network={encoder} has no such "
            "option here. If it did not change the network, remove it."
        )
    if args.get("down_sample") == "none":
        args["down_sample"] = None
    if encoder == "mlp":
        args = {"widths": [units] * 2, "activation": "tanh", "gains": list(MLP_GAINS)}
    else:
        args["hidden_units"] = units
    last = "tanh" if flags["env_type"] == "mujoco" else "relu"
    return {"network": encoder, "last_activation": last, **args}


def _optimizers(flags: Flags, phases: list[str]) -> dict[str, Any]:
    """The policy's settings become the top-level keys, and the others keep what differs."""
    config = {"epochs": flags["policy_opt_epochs"]}
    config |= {f"{phase}_opt.epochs": flags[f"{phase}_opt_epochs"] for phase in phases[1:]}
    for name, flag in PHASE_FLAGS.items():
        config[flag.key] = flags[f"policy_opt_{name}"]
        for phase in phases:
            if (phase_value := flags[f"{phase}_opt_{name}"]) != config[flag.key]:
                config[f"{phase}_opt.{flag.key}"] = phase_value
    return config


def untranslated(flags: Flags) -> list[str]:
    """List, as flag=value, what shaped the original's training and is not in `to_config`."""
    off = LACKING | {
        f"{phase}_opt_{name}": (flags[f"policy_opt_{name}"],)
        for phase in _phases(flags)
        for name in _ADAM
    }
    return [f"{name}={flags[name]}" for name in off if flags.get(name) not in (None, *off[name])]


def to_flags(values: Mapping[str, Any], time_limit: int) -> Flags:
    """Write a flat config, whose network the original has, as its flags."""
    flags = {name: flag.theirs(values[flag.key]) for name, flag in FLAGS.items()}
    for phase in PHASE_EPOCHS:
        for name, key in {"epochs": "epochs", **{n: f.key for n, f in PHASE_FLAGS.items()}}.items():
            phase_value = values[f"{phase}_opt.{key}"]
            flags[f"{phase}_opt_{name}"] = values[key] if phase_value is None else phase_value
        flags |= {f"{phase}_opt_{name}": values[name] for name in _ADAM}
        if flags[f"{phase}_opt_optimizer"] != "sgd":  # It has only these two, and starts them anew.
            flags[f"{phase}_opt_optimizer"] = "adam"
    if not values["distil.enabled"]:
        flags["distil_opt_epochs"] = 0
    encoder, samples = values["network"], values["num_envs"] * values["rollout_steps"]
    args = {name: values[name] or "none" for name in ENCODER_ARGS[encoder]}
    experiment, _, run = (values["name"] or "run").rpartition("/")
    return flags | {
        "experiment_name": experiment or "Run",
        "run_name": run,
        "epochs": values["total_steps"] / 1e6,
        "seed": values["seed"],
        "precision": "medium" if values["precision"] == "bfloat16" else values["precision"],
        "grad_clip_mode": "global_norm" if values["max_grad_norm"] else "off",
        "max_grad_norm": values["max_grad_norm"] or _DEFAULTS["max_grad_norm"],
        "max_micro_batch_size": values["micro_batch_size"] or samples,
        "model_architecture": "single" if values["architecture"] == "single" else "dual",
        "model_encoder": encoder,
        "model_encoder_args": repr(args) if args else None,
        "model_hidden_units": values["widths"][0] if encoder == "mlp" else values["hidden_units"],
        "tvf_gamma": values["tvf.gamma"] or values["gamma"],
        "tvf_max_horizon": values["tvf.max_horizon"] or time_limit,
        "tvf_feature_sparsity": 0,  # It would draw a new mask, and zero weights that are in use.
        "env_timeout": time_limit,
        "env_reward_clipping": "sqrt"
        if values["sqrt_rewards"]
        else str(values["raw_reward_clip"] or "off"),
    }
