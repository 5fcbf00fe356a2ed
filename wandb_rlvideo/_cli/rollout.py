"""`wandb-rlvideo rollout`: clips of a saved policy."""

from __future__ import annotations

import pickle
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import click

from .._base.messages import describe, format_number
from .._envs.layers import is_a
from .._film.evaluation import Evaluation, Policy
from .._recorder.episode import Episode, mean_length, mean_return
from .._recorder.options import RecordOptions
from .._store.format import RunRef
from .._wandb.runs import Run
from .._wandb.server import find_run
from . import checkpoints
from .appending import appending
from .errors import exit_if_off, plain_errors
from .login import is_online, run_options, start_run, where_it_went


@click.command()
@click.argument("checkpoint")
@click.option(
    "--env",
    "env_name",
    required=True,
    metavar="ID",
    help="A Gymnasium id, or a module:function that returns an env.",
)
@click.option("--episodes", default=5, show_default=True, type=click.IntRange(1))
@click.option("--seed", default=0, show_default=True, type=click.IntRange(0))
@click.option("--step", type=click.IntRange(0), help="The global step. Default: the checkpoint's.")
@click.option("--key", default="videos", show_default=True, help="The W&B key.")
@click.option("--stochastic", is_flag=True, help="Sample actions, instead of taking the likeliest.")
@click.option("--overlay", is_flag=True, help="Draw step, reward and return beside the picture.")
@click.option("--algorithm", metavar="MODULE:CLASS", help="The SB3 class, if it isn't recognised.")
@click.option(
    "--vec-normalize",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The statistics that SB3's VecNormalize.save wrote.",
)
@run_options
def rollout(
    checkpoint: str,
    env_name: str,
    episodes: int,
    seed: int,
    step: int | None,
    key: str,
    stochastic: bool,
    overlay: bool,
    algorithm: str | None,
    vec_normalize: Path | None,
    run_id: str | None,
    **where: Any,
) -> None:
    """Film CHECKPOINT: an SB3 .zip, an RLlib checkpoint, or a module:function policy."""
    from tqdm import tqdm

    exit_if_off()
    loaded = checkpoints.load(checkpoint, deterministic=not stochastic, algorithm=algorithm)
    env = _make_env(env_name)
    loaded.check_fits(env, env_name)
    policy = _normalising(loaded.policy, vec_normalize) if vec_normalize else loaded.policy
    source = "checkpoint" if step is None else "step"
    step = loaded.step if step is None else step
    answer = (step, None if step is None else source)
    with plain_errors():
        options = RecordOptions(key, commit=True, episodes=episodes, overlay=overlay)
        evaluation = Evaluation(env, options, lambda: answer, one_clip=False)

    with (
        _reopen(RunRef(run_id, **where))
        if run_id
        else start_run(job_type="rollout", **where) as run
    ):
        if is_a(env, "VecEnv"):
            env.seed(seed)
        played = evaluation.play(policy, **({} if is_a(env, "VecEnv") else {"seed": seed}))
        results = list(tqdm(played, desc="Playing", total=episodes, unit="episode"))
        env.close()
        whereabouts = where_it_went(run, appends=bool(run_id))
    _print_table(results)
    click.echo(whereabouts)


def _reopen(run: RunRef) -> AbstractContextManager[Run]:
    try:
        remote = find_run(run) if is_online() else None
    except Exception as error:
        raise click.ClickException(f"run {run.id} can't be opened. {describe(error)}") from None
    return appending(run, remote, [], "must")


def _make_env(name: str) -> Any:
    import gymnasium as gym

    try:
        if checkpoints.is_import_path(name):
            return checkpoints.import_named(name)()
        needs_ale = name.startswith("ALE/") or "NoFrameskip" in name
        prefix = "ale_py:" if needs_ale and ":" not in name else ""
        return gym.make(prefix + name, render_mode="rgb_array")
    except Exception as error:
        raise click.ClickException(f"the env {name} can't be made. {describe(error)}") from None


def _normalising(policy: Policy, statistics: Path) -> Policy:
    try:
        normalize = pickle.loads(statistics.read_bytes()).normalize_obs
    except Exception as error:
        raise click.ClickException(f"{statistics} is no VecNormalize. {describe(error)}") from None
    return lambda observation, *rest: policy(normalize(observation), *rest)


def _print_table(episodes: list[Episode]) -> None:
    rows = [(str(n), [episode]) for n, episode in enumerate(episodes)]
    click.echo(f"\n{'episode':>7} {'return':>12} {'length':>9}")
    for name, some in [*rows, ("mean", episodes)]:
        score, length = mean_return(some), format_number(mean_length(some))
        click.echo(f"{name:>7} {'-' if score is None else format_number(score):>12} {length:>9}")
