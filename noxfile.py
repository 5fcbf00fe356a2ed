"""The real stacks, each in an environment of its own. Run them with `make test-stacks`."""

import glob
import os
import shlex
from dataclasses import dataclass

import nox

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"
nox.options.error_on_missing_interpreters = True

TORCH = "torch==2.13.0"
PLAYWRIGHT = "playwright==1.63.0"  # later ones ask for commands that Debian's Firefox lacks
OLD_SETUPTOOLS = "setuptools<80"  # for packages that still import pkg_resources


@dataclass
class Stack:
    python: str
    packages: str
    tests: str  # names under tests/stacks, or under tests/core with that prefix
    workers: int = 2  # 0 where each worker's imports would take longer than its tests
    alone: str = ""  # arguments that install a package without what it depends on
    extra: str = "test"


LATEST = f"""{TORCH} gymnasium[classic-control] ale-py mujoco stable-baselines3 pettingzoo mpe2
    envpool jax av opencv-python-headless mediapy tensorboard nbclient ipykernel
    {PLAYWRIGHT}
    highway-env matplotlib pandas minigrid joblib sb3-contrib crafter sbx-rl supersuit"""
PROCGEN = f"procgen {OLD_SETUPTOOLS} imageio==2.9.0"
ISAAC = f"{TORCH} stable-baselines3 lazy_loader prettytable tensorboard toml"

# The longest come first, so that CI, which runs two at a time, ends with both cores busy.
STACKS = {
    "latest": Stack(
        "3.11",
        LATEST,
        """atari cleanrl_style docs examples gallery gallery_labels gallery_player gallery_studies
        gymnasium_vector masks more_encoders mujoco notebooks pettingzoo real_replays sb3
        sb3_signals shared_mode supersuit tensorboard tensors third_party""",
    ),
    # Our own lower bounds, with gym 0.22 for its Monitor.
    "oldest": Stack(
        "3.10",
        f"gym==0.22.0 moviepy==1.0.3 pygame {OLD_SETUPTOOLS}",
        """gym gym_image_encoder gym_monitor core/drop_in core/env_apis core/envs_stay_plain
        core/frames core/global_step core/keep core/monitor core/outcomes
        core/publishing core/pull core/record core/recorder core/server_faults
        core/shared_keys core/sync core/tutorial_encoders""",
        workers=3,  # the old wandb leaves a worker waiting half of the time
    ),
    "frameworks": Stack(
        "3.11",
        f"""{TORCH} torchrl tianshou>=2 dm_control rsl-rl-lib skrl gymnax>=1 optax
        gymnasium[classic-control] nbclient ipykernel""",
        "batched dm_env framework_docs jax jax_examples mujoco_renderer tianshou torchrl",
    ),
    "cleanrl": Stack(
        "3.11",
        f"{TORCH} gymnasium==0.29.1 gym==0.23.1 moviepy==1.0.3 numpy<2 pygame tensorboard",
        "cleanrl_style gym tensorboard_videos core/auto core/encoders core/matching core/monitor",
    ),
    "rllib": Stack("3.11", f"{TORCH} ray[rllib] pygame-ce", "rllib"),
    "imitation": Stack("3.11", f"{TORCH} imitation==1.0.1 {OLD_SETUPTOOLS}", "imitation", 0),
    # Isaac Sim is stubbed. Version 3 asks for Python 3.12, and its env classes run on 3.11 too.
    "isaac2": Stack(
        "3.11",
        f"{ISAAC} rsl-rl-lib==3.0.1 gymnasium==1.2.0",
        "isaac_lab",
        0,
        "isaaclab==2.3.2.post1",
    ),
    "isaac3": Stack(
        "3.11",
        f"{ISAAC} rsl-rl-lib==5.5.1 moviepy<2",
        "isaac_lab",
        0,
        "--python-version 3.12 isaaclab==3.0.0",
    ),
    "robots": Stack("3.11", "mujoco==3.3.0 metaworld robosuite h5py", "robots", 0),
    "procgen": Stack("3.10", PROCGEN, "procgen", 0),
    "gym023": Stack("3.11", "gym==0.23.1 numpy<2 pygame", "gym gym_image_encoder", 0),
    "gym026": Stack("3.11", "gym==0.26.2 numpy<2 pygame", "gym", 0),
}
# Too slow for CI. Run them with `make test-heavy`.
HEAVY = {
    "mjlab": Stack("3.11", f"{TORCH} mjlab>=1.6 torchrl", "mjlab", 0, extra="test-tools"),
    "mani_skill": Stack("3.11", f"{TORCH} mani_skill stable-baselines3", "mani_skill", 0),
    "playground": Stack("3.11", f"{TORCH} playground rsl-rl-lib", "playground", 0),
}


def run_sandboxed(session, *command):
    session.run(*shlex.split(os.environ.get("SANDBOX", "")), *command, external=True)


def test_file(name):
    folder, _, name = name.rpartition("/")
    return f"tests/{folder or 'stacks'}/test_{name}.py"


def define(name, stack):
    @nox.session(
        name=name, python=stack.python, default=name in STACKS, tags=["heavy"] * (name in HEAVY)
    )
    def test(session):
        if name == "oldest":
            session.install("--resolution", "lowest-direct", "--editable", ".")
        session.install("--editable", f".[{stack.extra}]", *stack.packages.split())
        if stack.alone:
            session.install("--no-deps", *stack.alone.split())
        files = session.posargs or map(test_file, stack.tests.split())
        workers = ["-n", str(stack.workers), "--dist", "worksteal"]
        run_sandboxed(session, f"{session.bin}/pytest", *workers, "-q", *files)


for name, stack in (STACKS | HEAVY).items():
    define(name, stack)


@nox.session(default=False, python="3.11", tags=["heavy"])
def firefox(session):
    session.install("--editable", ".[test]", PLAYWRIGHT)
    session.env["ALL_IN_FIREFOX"] = "1"
    files = sorted(glob.glob(test_file("gallery*")))
    run_sandboxed(session, f"{session.bin}/pytest", "-n", "2", "-q", *files)


@nox.session(default=False, python="3.10")
def bench_procgen(session):
    session.install("--editable", ".", "moviepy", "psutil", *PROCGEN.split())


@nox.session(default=False, python="3.11")
def bench_jax(session):
    session.install("--editable", ".", "moviepy", "psutil", "gymnax>=1", "optax", "pygame-ce")


@nox.session(default=False, python="3.11", requires=["bench_jax", "bench_procgen"])
def bench(session):
    packages = "gymnasium[classic-control] ale-py mujoco stable-baselines3 opencv-python-headless"
    session.install("--editable", ".", "moviepy", "psutil", TORCH, *packages.split())
    pythons = [f"--{name}-python=.nox/bench_{name}/bin/python" for name in ("jax", "procgen")]
    run_sandboxed(session, f"{session.bin}/python", "benchmarks/run.py", *pythons, *session.posargs)


@nox.session(default=False)
def soak(session):
    session.install("--editable", ".", "moviepy", "psutil")
    run_sandboxed(session, f"{session.bin}/python", "benchmarks/soak.py", *session.posargs)
