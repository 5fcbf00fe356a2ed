"""`run --project`: a W&B run for a script that has none. Without it, each job is its own run."""

import itertools
import signal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import wandb_rlvideo
from support.fake_wandb_server import FakeWandbServer
from support.runs import (
    command,
    histories,
    history,
    notices,
    python,
    start,
    wait,
    wait_until,
    write_script,
)
from support.stores import everything, gallery_of, runs_in
from wandb_rlvideo._cli.job import config_of
from wandb_rlvideo._step.counts import StepCounter
from wandb_rlvideo._step.rule import StepRule
from wandb_rlvideo._wandb import curves, run_log

# An episode of 5 steps has a return of 10, and one of 3 has 6.
PLAY = "play(made(lengths=[5, 3]), 4)"
CURVE = [(5, 10, 5), (8, 6, 3), (13, 10, 5), (16, 6, 3)]
SOON = {"WANDB_RLVIDEO_TIMEOUT": "1"}


def job(source, *flags, arguments=(), **options):
    return command("run", *flags, write_script(source), *arguments, imports=["click"], **options)


def curve(rows):
    names = "global_step", "episode/return", "episode/length"
    return [tuple(row[name] for name in names) for row in rows if "episode/return" in row]


def log():
    return run_log.read(next(history().folder.glob("*.wandb")))


def test_the_run_has_the_clips_a_curve_and_the_arguments():
    flags = ["--record", "--every-episodes", "2", "--project", "p"]
    result = job(PLAY, *flags, arguments=["--lr", "3e-4", "--cuda"])
    assert curve(history().rows) == CURVE
    assert history().numbers() == [(5, 0, 10, 5), (13, 2, 10, 5)]
    assert [row["global_step"] for row in history().rows if "videos" in row] == [5, 13]
    assert (log().run.project, log().config, log().exit_code) == (
        "p",
        {"lr": 3e-4, "cuda": True},
        0,
    )
    assert [m.step_metric for m in log().metrics if m.glob_name == "*"] == ["global_step"]
    assert notices(result.stderr)[1] == "2 clips recorded, 2 logged."
    assert notices(result.stderr)[2].startswith("The run is offline. To upload it: wandb login")
    command("pull", "wandb", "--output", "pulled")
    assert everything("pulled") == everything()
    assert "Nothing to send" in command("sync").stdout


VECTOR = """
if __name__ == "__main__":
    def build(kind, lengths):
        return getattr(gym.vector, kind)([lambda n=n: made(lengths=[n]) for n in lengths])
    def play_all(envs, steps):
        envs.reset()
        for _ in range(steps):
            envs.step([0] * envs.num_envs)
    def evaluate():
        play_all(build(sys.argv[1], [2]), 6)
    envs = build(sys.argv[1], [5, 3])
    play_all(envs, 5)
    evaluate()
"""


@pytest.mark.parametrize("flags", [[], ["--record"]])
@pytest.mark.parametrize("kind", ["SyncVectorEnv", "AsyncVectorEnv"])
def test_each_sub_envs_episodes_count_once_and_no_evaluation_does(kind, flags):
    job(VECTOR, *flags, "--project", "p", arguments=[kind])
    assert curve(history().rows) == [(6, 6, 3), (10, 10, 5)]


@pytest.mark.parametrize(
    "code",
    [
        "play(gym.wrappers.RecordVideo(made(lengths=[5, 3]), 'v'), 4)",
        "play(wandb_rlvideo.record(made(lengths=[5, 3])), 4)",
        "play(gym.wrappers.TransformReward(made(lengths=[5, 3]), lambda _: 0), 4)",
        """
        env = made(lengths=[99])
        for length in 5, 3, 5, 3, 0:
            env.reset(), [env.step(0) for _ in range(length)]
        """,
        """
        recorder = wandb_rlvideo.Recorder()
        for length in 5, 3, 5, 3:
            recorder.extend(np.zeros((length, 8, 8, 3)), [2] * length, [0] * (length - 1) + [1])
        """,
    ],
)
def test_the_curve_of_other_scripts(code):
    job(code, "--project", "p")
    assert curve(history().rows) == CURVE


def test_quick_episodes_are_averaged_into_few_rows():
    job("play(made(lengths=[1, 3]), 5000)", "--project", "p")
    points = curve(history().rows)
    assert 200 < len(points) < 500
    assert points[:2] == [(1, 2, 1), (4, 6, 3)]
    assert points[-1][0] == 10_000
    assert all(score == pytest.approx(2 * length) for _, score, length in points)


@given(st.lists(st.tuples(st.integers(1, 300), st.floats(0, 3)), max_size=20))
def test_no_episode_is_lost_or_doubled_and_the_rate_is_bounded(bursts):
    """Each episode is one step long, so the rise of the step says how many a row stands for."""
    now, numbers, rows = 0.0, itertools.count(1), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(curves, "time", type("Time", (), {"monotonic": lambda: now}))
        ours, counter = curves.Curves(StepRule(), is_in_worker=False), StepCounter()
        for episodes, pause in bursts:
            for number in itertools.islice(numbers, episodes):
                ours.add_episode(counter, "first", curves.Ended(number, None, number, 1))
                ours.add_episode(counter, "second", curves.Ended(number, None, -1, 1))
            now += pause
            rows += ours.take_rows()
        rows += ours.take_rows(at_end=True)
    steps = [0, *(row["global_step"] for row in rows)]
    means = [(earlier + 1 + later) / 2 for earlier, later in itertools.pairwise(steps)]
    assert [row["episode/return"] for row in rows] == means
    assert steps[-1] == sum(episodes for episodes, _ in bursts)
    assert len(rows) <= 201 + now


@pytest.mark.parametrize("before", ["", "play(env);"])
def test_a_script_that_calls_init_keeps_its_own_single_run(before):
    code = f"env = made(); {before} wandb.init(project='own'); play(env, 2); wandb.log({{'a': 1}})"
    result = job(code, "--record", "--project", "p", arguments=["--lr", "1"])
    assert (log().run.project, log().config) == ("own", {})
    assert [(row["_step"], row["a"]) for row in history().rows if "a" in row] == [(0, 1)]
    assert (curve(history().rows), len(history().clips())) == ([], 1)
    assert "the script starts a W&B run itself, so --project starts none." in notices(result.stderr)
    assert not [line for line in notices(result.stderr) if line.startswith("0 clips")]


def test_a_launcher_whose_workers_call_init_gets_no_run():
    job(
        """
        import multiprocessing
        def train():
            with wandb.init(project="own"):
                play(made())
        (worker := multiprocessing.get_context("fork").Process(target=train)).start()
        worker.join()
        """,
        *("--project", "p"),
    )
    assert log().run.project == "own"


WAIT = """
import glob, random
random.seed(0), np.random.seed(0)
env = made(lengths=[5, 3])
play(env, 2)
while len(sys.argv) > 1 and not os.path.exists("go on"):
    assert wandb.run is None
    time.sleep(0.001)
print(wandb.run, random.random(), np.random.rand())
play(env, 2)
"""


@pytest.mark.parametrize("calls_init", [False, True])
def test_a_long_job_gets_its_run_while_it_goes_and_never_sees_it(calls_init):
    name = write_script(WAIT + "wandb.init(id='own', project='p').log({'a': 1})" * calls_init)
    with FakeWandbServer() as server:
        env = server.env | SOON | {"WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL": "1"}
        process = start("-m", "wandb_rlvideo", "run", "--project", "p", name, "wait", env=env)
        try:
            wait_until(lambda: any(len(run.history) == 2 for run in list(server.runs.values())))
        finally:
            Path("go on").touch()
        result = wait(process)
    ours, *own = server.runs.values()
    assert (curve(ours.history), ours.exit_code) == (CURVE, 0)
    assert [[row["a"] for row in run.history] for run in own] == [[1]] * calls_init
    assert ("only now, so that of --project ends here" in result.stderr) == calls_init
    assert result.stdout == python(name).stdout


@pytest.mark.parametrize(("ending", "code"), [("1 / 0", 1), ("sys.exit(7)", 7), ("sys.exit()", 0)])
def test_the_run_ends_as_the_script_does(ending, code):
    job(f"{PLAY}; {ending}", "--project", "p", code=code)
    assert (curve(history().rows), log().exit_code) == (CURVE, code)


def test_ctrl_c_ends_the_job_as_it_would_without_us():
    write_script("""
        class Closing(gym.Wrapper):
            def __del__(self):
                self.close()
        gym.kept = env = Closing(made())  # so that it outlasts our modules
        play(env), os.kill(os.getpid(), signal.SIGINT), time.sleep(9)
    """)
    result = command("run", "--project", "p", "script.py", code=-signal.SIGINT, fresh=True)
    assert (log().exit_code, "Exception ignored" in result.stderr) == (255, False)


def test_a_resumed_job_counts_on_and_its_run_stays_where_it_was_launched():
    source = f"import tempfile; os.chdir(tempfile.mkdtemp(dir='.')); {PLAY}"
    for _ in range(2):
        job(
            source, "--record", "--project", "p", env={"WANDB_RUN_ID": "r", "WANDB_RESUME": "allow"}
        )
    assert [curve(each.rows)[0][0] for each in histories()] == [5, 21]
    assert [each.numbers()[0][0] for each in histories()] == [5, 21]


def test_a_server_that_is_down_leaves_the_run_offline():
    with FakeWandbServer() as server:
        env = server.env | {"WANDB_INIT_TIMEOUT": "2"}
    assert "so it is kept offline" in job(PLAY, "--project", "p", env=env).stderr
    assert curve(history().rows) == CURVE


def test_no_run_for_help_for_other_ranks_or_when_switched_off():
    job("sys.exit()", "--project", "p")
    job(PLAY, "--record", "--project", "p", env={"WORLD_SIZE": "2", "RANK": "1"})
    job(PLAY, "--project", "p", env={"WANDB_RLVIDEO_DISABLED": "1"})
    assert "W&B is disabled" in job(PLAY, "--project", "p", env={"WANDB_MODE": "disabled"}).stderr
    assert (histories(), wandb_rlvideo.clips()) == ([], [])
    assert "none of /" in job(PLAY, "--project", "team/p", code=2).stderr
    job(PLAY, "--record", "--project", "p", env={"WORLD_SIZE": "2", "RANK": "0"})
    assert len(history().clips()) == 1


def test_a_run_that_cannot_start_costs_only_the_upload():
    code = f"{PLAY}; os.environ['WANDB_MODE'] = 'nonsense'"
    result = job(code, "--record", "--project", "p")
    assert "--project could not start a run, and the job goes on." in result.stderr
    assert "1 kept" in result.stderr
    command("sync")
    assert (log().run.project, len(history().clips())) == ("p", 1)


def test_a_job_that_is_killed_early_is_uploaded_by_sync():
    code = f"{PLAY}; wandb_rlvideo.flush(); os.kill(os.getpid(), signal.SIGKILL)"
    job(code, "--record", "--project", "p", arguments=["seed=3"], code=-signal.SIGKILL)
    command("sync")
    assert (log().run.project, log().config, len(history().clips())) == ("p", {"seed": 3}, 1)


@pytest.mark.parametrize("own", ["", "wandb.init(mode='disabled');"])
def test_without_the_flag_nothing_is_uploaded_and_each_job_is_a_run(own):
    with FakeWandbServer() as server:
        for seed in "12":
            result = job(own + PLAY, "--record", arguments=["--seed", seed], env=server.env)
    assert (server.requests, histories()) == ([], [])
    assert "1 clip recorded, 0 logged. 1 kept" in notices(result.stderr)[-1]
    assert ("has disabled its own run" if own else "--project NAME") in notices(result.stderr)[-1]
    first, second = wandb_rlvideo.clips()
    assert wandb_rlvideo.clips(run=second.run_id) == [second] != [first]
    assert [run["shortName"] for run in runs_in(gallery_of("wandb"))] == ["seed=1", "seed=2"]
    command("sync", "--project", "p")
    logs = [run_log.read(next(each.folder.glob("*.wandb"))) for each in histories()]
    assert sorted((each.config["seed"], each.run.name, each.run.project) for each in logs) == [
        (1, first.run_name, "p"),
        (2, second.run_name, "p"),
    ]
    assert [clip.config for clip in wandb_rlvideo.clips()] == [{"seed": 1}, {"seed": 2}]
    assert "Nothing to send" in command("sync").stdout


@pytest.mark.parametrize(
    ("line", "config"),
    [
        (
            "--env-id Hopper-v5 --lr=3e-4 --track",
            {"env_id": "Hopper-v5", "lr": 3e-4, "track": True},
        ),
        ("--low -1 --clip -.5 -n 007 -b -inf", {"low": -1, "clip": -0.5, "n": "007", "b": "-inf"}),
        (
            "--steps 1_000 --commit 12e567 --day 1-2",
            {"steps": 1000, "commit": "12e567", "day": "1-2"},
        ),
        ("--sizes 64 64 --cuda False", {"sizes": [64, 64], "cuda": False}),
        ("go a.lr=0.1 +net=[1,2] tag=", {"args": ["go"], "a.lr": 0.1, "net": [1, 2], "tag": ""}),
        ("--set a=1 --set b=2 --on -- file", {"set": ["a=1", "b=2"], "on": True, "args": ["file"]}),
        ("--wandb-key x hf_token=y --pad-token 0 --key z", {"pad_token": 0, "key": "z"}),
    ],
)
def test_arguments_as_config(line, config):
    assert config_of(line.split()) == config
