"""Using a saved run's members, from Python. A method imports only its own part of `saved`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from jaxrl_suite.api.run_files import RunFiles
from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.io.files import expanded
from jaxrl_suite.io.outputs import check_figure, save_figure
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.sources import MemberChoice
from jaxrl_suite.saved.evaluation import episode_seeds, evaluate_members, unseen_seeds
from jaxrl_suite.saved.weights import DEFAULT_WEIGHTS
from jaxrl_suite.trainer import Policy


class Run(RunFiles):
    """A sweep's folder, as `train` and `load_run` return it.

    Only the methods that act need the run's environment and network. The rest read files.

    A `member` is an index, or `best` for the one with the best score. `weights` are `best`, where
    the trainer keeps them, or `last`. In a run that is opened at a step, the default is `last`.

    Attributes:
        path: The folder.
        step: The step at which it was opened; None for the newest checkpoints.
        config: The resolved config, as in config.yaml.
        members: Each member's `index`, `seed`, `swept`, `status`, `steps`, `score`,
            `params_sha256`, `parameter_count` and `results`.

    Examples:
        >>> import jaxrl_suite
        >>> run = jaxrl_suite.load_run("runs/ppo")
        >>> [(member.index, member.seed) for member in run.members]
        [(0, 0), (1, 1)]
    """

    def policy(
        self,
        member: MemberChoice = 0,
        weights: str = DEFAULT_WEIGHTS,
        *,
        certificate: str | os.PathLike[str] | None = None,
    ) -> Policy:
        """Return a member's policy, with its normalisers frozen inside.

        Args:
            member: Its index or `best`. With `certificate`, the number of a policy saved there.
            weights: `best`, where the trainer keeps them, or `last`.
            certificate: A folder that `certify` has written.

        Returns:
            A `Policy`. `policy(obs, key=None)` takes one raw observation or a batch, and gives the
            likeliest action. With a key it samples: PPO an action, and evolution the weights.

        Examples:
            >>> import jaxrl_suite
            >>> run = jaxrl_suite.load_run("runs/ppo")
            >>> run.policy(1)([1.0, 0.0, 0.5]).shape
            (1,)
        """
        if certificate is None:
            index, which = self._chosen(member, weights)
            return self._opened.policy_of(index, self._weights.of(index, which))
        from jaxrl_suite.pac_bayes.certificate_folder import SavedCertificate
        from jaxrl_suite.saved.certifying import certified_policy

        saved = SavedCertificate.read(certificate)
        return self._opened.policy_of(*certified_policy(self._opened, saved, cast(int, member)))

    def model(self, member: MemberChoice = 0, weights: str = DEFAULT_WEIGHTS) -> Any:
        """Return an ensemble's dynamics model. It needs neither the run's data nor its environment.

        Args:
            member: The member's index, or `best`.
            weights: `best` or `last`.

        Returns:
            A pytree, with `model(obs, action) -> next_obs`. `jaxrl_suite.MPPI` plans with it.

        Examples:
            >>> import jaxrl_suite
            >>> run = jaxrl_suite.load_run("runs/ensemble")
            >>> run.model()([1.0, 0.0, 0.5], [0.3]).shape
            (3,)
        """
        index, which = self._chosen(member, weights)
        return self._opened.class_of(index).saved_model(self._opened, index, which)

    def export(
        self,
        out: str | os.PathLike[str],
        *,
        to: str,
        member: MemberChoice | None = None,
        weights: str = DEFAULT_WEIGHTS,
        overwrite: bool = False,
    ) -> Path:
        """Write a member for another program. docs/exporting.md describes the files.

        Args:
            out: A file, or a folder in which it gets its usual name.
            to: `torch`, `safetensors` or `onnx` for a policy that needs no JAX, with its normaliser
                inside; `torch` also writes the module's source. `original` for the source
                system's files. `viskit` for the log.
            member: The member's index, or `best`. By default 0 or, for `viskit`, all members.
            weights: `best`, where the trainer keeps them, or `last`.
            overwrite: Replace files that exist.

        Returns:
            The file or, if there are two, the one with the weights.

        Examples:
            >>> import jaxrl_suite
            >>> run = jaxrl_suite.load_run("runs/ppo")
            >>> run.export("policy.safetensors", to="safetensors").name
            'policy.safetensors'
        """
        from jaxrl_suite.api.exporting import export_member

        return export_member(self._opened, to, *self._narrowed(member, weights), out, overwrite)[0]

    def evaluate(
        self,
        episodes: int = 100,
        *,
        member: MemberChoice | None = None,
        seed: int | None = None,
        weights: str = DEFAULT_WEIGHTS,
        data: str | os.PathLike[str] | None = None,
        video: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
    ) -> list[dict[str, Any]]:
        """Play new episodes with one member or with all. Every member meets the same episodes.

        For an ensemble of synthetic data, an episode is 400 new rows. Other ensembles are tried on
        the rows that they held out.

        Args:
            episodes: How many to play.
            member: The member's index, or `best`. By default, all members play.
            seed: The first episode's seed. By default the seeds start at 0, and pass over those
                that evolution trained on.
            weights: `best`, where the trainer keeps them, or `last`.
            data: Files of transitions on which to try an ensemble.
            video: A .mp4 or .gif file for the first episode of `member`, or of member 0.
            overwrite: Replace `video`, even if it is not this same episode's earlier video.

        Returns:
            For each member its `index`, `seed`, `swept` and `status`, and the mean of each of the
            trainer's metrics. `score_std` is the deviation of `score` over the episodes, and `cut`
            counts the episodes that were stopped before their end. `info` maps each scalar in an
            episode's last info to its mean. Recorded rows give `columns` instead: each column's
            `name`, `rmse` by steps, and `coverage`. A member that diverged, or has no checkpoint
            yet, has a `score` of None.

        Examples:
            >>> import jaxrl_suite
            >>> run = jaxrl_suite.load_run("runs/ppo")
            >>> [member["score"] < 0 for member in run.evaluate(2)]
            [True, True]
        """
        run, (member, weights) = self._opened, self._narrowed(member, weights)
        seeds = unseen_seeds(run, episodes) if seed is None else episode_seeds(seed, episodes)
        chosen = range(len(self.members)) if member is None else [member]
        run.point_of(chosen[0])  # Refuse bad overrides even if no member can play.
        saved = sum(map(len, run.weights.readable(chosen)))
        if self.step is not None and (absent := len(chosen) - saved):
            warn(f"{absent:,} of {len(chosen):,} members have no checkpoint at step {self.step:,}.")
        with run.on_device():
            if video is not None:
                from jaxrl_suite.saved.video import film

                film(run, chosen[0], weights, int(seeds[0]), video, overwrite)
            return evaluate_members(run, chosen, weights, seeds, data)

    def record(
        self,
        out: str | os.PathLike[str],
        episodes: int = 25,
        *,
        member: MemberChoice = 0,
        weights: str = DEFAULT_WEIGHTS,
        seed: int = 0,
        epsilon: float = 0.0,
        overwrite: bool = False,
    ) -> dict[str, Any]:
        """Write a member's episodes as demonstrations. docs/imitation.md has the formats.

        Args:
            out: A .npz file, or `minari:ID` for a local Minari dataset.
            episodes: How many. They are those that `evaluate` plays for the same seeds.
            member: The index of the member that acts, or `best`.
            weights: `best` or `last`.
            seed: The first episode's seed.
            epsilon: The chance that an action is replaced by a uniformly random one.
            overwrite: Replace `out` if it exists.

        Returns:
            What `jaxrl record --json` prints.

        Examples:
            >>> import jaxrl_suite
            >>> run = jaxrl_suite.load_run("runs/ppo")
            >>> run.record("demos.npz", episodes=2)["episodes"]
            2
        """
        from jaxrl_suite.saved.record import record_member

        seeds, (member, weights) = episode_seeds(seed, episodes), self._chosen(member, weights)
        with self._opened.on_device():
            return record_member(self._opened, out, member, weights, seeds, epsilon, overwrite)

    def certify(
        self,
        environments: int = 100,
        *,
        test_environments: int | None = None,
        policies: int | None = None,
        delta: float | None = None,
        return_range: Sequence[float] | None = None,
        member: MemberChoice | None = None,
        weights: str = DEFAULT_WEIGHTS,
        seed: int | None = None,
        out: str | os.PathLike[str] | None = None,
    ) -> dict[str, Any]:
        """Bound the expected cost in unseen environments, and save the certificate.

        The policies are draws from an evolved member's distribution, or a PPO sweep's members.
        docs/certificates.md says what the bound assumes.

        Args:
            environments: How many new environments the bound rests on.
            test_environments: How many more give `test_cost`. By default, as many.
            policies: How many to draw, by default 50; or how many of a sweep's first members.
            delta: The chance that the bound is wrong. By default the run's own, or 0.01.
            return_range: The returns that cost 1 and 0, for a task that has returns.
            member: The member to draw from, by default 0; or the only one of a sweep to certify.
            weights: `best` or `last`.
            seed: The first environment's seed. By default, each choice of policies and settings
                gets environments of its own.
            out: A new folder. By default, one under the run's `certificates/`.

        Returns:
            What `jaxrl certify --json` prints.

        Examples:
            >>> import jaxrl_suite
            >>> run = jaxrl_suite.load_run("runs/evolution")
            >>> certificate = run.certify(8, policies=2)
            >>> 0 < certificate["bound"] <= 1
            True
        """
        from jaxrl_suite.saved.certifying import certify, choose_policies

        with (run := self._opened).on_device():
            chosen = choose_policies(run, *self._narrowed(member, weights), policies, return_range)
            return certify(run, chosen, environments, test_environments, delta, seed, out)

    def draw(
        self,
        out: str | os.PathLike[str],
        *,
        show: str = "rollout",
        member: MemberChoice | None = None,
        weights: str = DEFAULT_WEIGHTS,
        seed: int = 10_000,
        certificate: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
    ) -> Path:
        """Draw an evolved member.

        Args:
            out: A .png, .pdf or .svg file.
            show: `rollout` plays a robot. `parameters` plots each weight's mean and deviation.
            member: The member's index, by default 0, or `best`.
            weights: `best` or `last`.
            seed: The seed of the rollout's environment.
            certificate: A folder that `certify` has written. The rollout then shows five draws from
                its posterior, and not the mean weights.
            overwrite: Replace `out`, even if it is not this same picture's earlier file.

        Returns:
            The file.

        Examples:
            >>> import jaxrl_suite
            >>> run = jaxrl_suite.load_run("runs/evolution")
            >>> run.draw("weights.png", show="parameters").exists()
            True
        """
        member, weights = self._narrowed(member, weights)
        run, path, trainer = self._opened, expanded(out), self._opened.class_of(member or 0)
        chosen = [show, member or 0, weights, seed, certificate and Path(certificate).resolve()]
        inputs = ["draw", *run.identity(), *chosen]
        check_figure(path, "--out", overwrite, inputs)
        with run.on_device():
            figure = trainer.saved_figure(run, show, member, weights, seed, certificate)
        save_figure(figure, path, overwrite, inputs)
        return path

    def _narrowed(self, member: MemberChoice | None, weights: str) -> tuple[int | None, str]:
        """As `_chosen`, for a method that has a meaning without a member."""
        return None if member is None else self._opened.index(member), self._weights.which(weights)


def load_run(
    path: str | os.PathLike[str],
    *,
    step: int | None = None,
    trust_code: bool = False,
    **overrides: Any,
) -> Run:
    """Open a run, finished or not.

    Args:
        path: Its folder.
        step: Open it as it was at this kept checkpoint. By default, at the newest.
        trust_code: Allow importing the `module:name` and `file.py:name` that its config names.
        **overrides: Config values for `policy` and `evaluate`, such as `env_params={"g": 12}`.
            An object that was passed to `train`, such as `env=obj`, is passed again here.

    Returns:
        The run. Only its methods that act import its code.

    Examples:
        >>> import jaxrl_suite
        >>> run = jaxrl_suite.load_run("runs/ppo", env_params={"g": 12})
        >>> len(run.members)
        2
    """
    return Run(Path(path), Request.of(overrides), trust_code, step)
