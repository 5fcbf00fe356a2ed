"""RLlib on a real, local Ray cluster."""

import json
import os
import tempfile
import textwrap
from pathlib import Path

import pytest

import wandb_rlvideo
from support.docstrings import assert_that_its_example_runs
from support.painted import decode, stamps, whole_episode
from support.released import check_still_there, parameters, released_names
from support.runs import ROOT, History, command, histories, history, python, script, stored


@pytest.fixture(autouse=True)
def short_socket_paths(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("RAY_TMPDIR", folder)
        yield


def with_ray(source):
    return script(
        """
import json, ray
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from wandb_rlvideo.rllib import VideoCallback

ray.init(num_cpus=4, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=10**8)
config = PPOConfig().training(train_batch_size_per_learner=40, minibatch_size=20, num_epochs=1)
"""  # noqa: E501
        + textwrap.dedent(source),
        fresh=True,  # beside Ray's start, a fork would save nothing
    )


def test_two_remote_runners_and_an_evaluation_runner(as_for_users):
    result = with_ray("""
        class OnItsOwnDisk(PaintedEnv):
            def __init__(self, config):
                super().__init__(lengths=[7], lane=config.get("lane") or config.worker_index)
                os.chdir(tempfile.mkdtemp(dir=os.environ["RAY_TMPDIR"]))

            def render(self):
                if (self.lane, self.episode) == (2, 1):
                    raise OSError("the display went away")
                return super().render()

        import tempfile
        run = wandb.init()
        config = (
            config.environment(OnItsOwnDisk)
            .env_runners(num_env_runners=2)
            .evaluation(evaluation_interval=2, evaluation_num_env_runners=1, evaluation_duration=1,
                        evaluation_config={"env_config": {"lane": 9}})
            .callbacks(VideoCallback.using(every_episodes=1, runners="all"))
        )
        algorithm = config.build_algo()
        steps = []
        for _ in range(2):
            result = algorithm.train()
            steps.append(int(result["env_runners"]["num_env_steps_sampled_lifetime"]))
            run.log({"steps": steps[-1]})
        restarts = algorithm.env_runner_group.num_remote_worker_restarts()
        print("RESULT", json.dumps([steps, restarts]))
        algorithm.stop()
    """)
    steps, restarts = json.loads(result.stdout.split("RESULT")[1].splitlines()[0])
    assert (steps, restarts) == ([40, 80], 0)
    logged = history()
    seen = {stamps(c.path)[0][:2]: c for c in logged.clips() if "episode_return" in c.values}
    # Each runner takes 20 steps an iteration, and one episode's render fails.
    assert seen.keys() == {(lane, n) for lane in (1, 2) for n in range(5)} - {(2, 1)}
    for (lane, episode), clip in seen.items():
        assert stamps(clip.path) == whole_episode(episode, 7, lane)
        assert clip.numbers == (40 if episode < 2 else 80, episode, 14, 7)
    (evaluation,) = logged.clips("eval/videos")
    assert evaluation.numbers == (80, 0, 14, 7)
    assert stamps(evaluation.path) == whole_episode(0, 7, 9)
    rewards = [clip.signals()["reward"].tolist() for clip in stored() if not clip.partial]
    assert rewards == [[2] * 7] * 10
    assert "13 clips recorded, 12 logged. 1 lost: taking a frame failed." in result.stderr


def test_tunes_wandb_logger():
    with_ray("""
        from ray.air.integrations.wandb import WandbLoggerCallback
        config = config.environment(PaintedForRay).env_runners(num_env_runners=0)
        config = config.callbacks(VideoCallback.using(every_steps=40, evaluation=False))
        logger = WandbLoggerCallback(project="tune", mode="offline")
        run_config = tune.RunConfig(
            stop={"training_iteration": 2}, callbacks=[logger], storage_path=os.getcwd(), verbose=0
        )
        assert not tune.Tuner("PPO", param_space=config, run_config=run_config).fit().errors
    """)
    (run_file,) = {path.resolve() for path in Path(os.environ["RAY_TMPDIR"]).rglob("run-*.wandb")}
    clips = History(run_file).clips()
    assert [(clip.row_step, clip["global_step"], clip["episode_return"]) for clip in clips] == [
        (1, 40, 10),
        (2, 80, 10),
    ]
    assert stamps(clips[0].path) == whole_episode(0, 5)
    command("pull", run_file.parent, "--output", "pulled")
    assert [clip.signals()["reward"].tolist() for clip in stored("pulled")] == [[2] * 5] * 2


def test_keep_multi_agent_and_an_env_that_cannot_render():
    result = with_ray("""
        from ray.rllib.examples.envs.classes.multi_agent import MultiAgentCartPole
        config = config.env_runners(num_env_runners=0)
        from support.painted import Blind
        gym.register("Blind-v0", Blind)
        try:
            config.copy().environment("Blind-v0").callbacks(VideoCallback).build_algo()
        except ValueError as error:
            print(error)

        wandb.init()
        best = config.copy().environment(PaintedForRay, env_config={"lengths": [4, 9, 6]})
        team = config.copy().environment(MultiAgentCartPole, env_config={"num_agents": 2})
        team.multi_agent(policies={"p"}, policy_mapping_fn=lambda *_, **__: "p")
        frames = lambda observation: paint(0, 0, 0)
        for each in (
            best.callbacks(VideoCallback.using(keep="best", every_steps=10**6)),
            team.callbacks(VideoCallback.using(key="team", frames=frames, every_steps=10**6)),
        ):
            algorithm = each.build_algo()
            for _ in range(3):
                algorithm.train()
            algorithm.stop()
    """)
    assert 'env_config={"render_mode": "rgb_array"}' in result.stdout
    assert history().numbers() == [(120, 1, 18, 9)]
    (team,) = history().clips("team")
    assert team["episode_return"] == team["episode_return/0"] + team["episode_return/1"] > 0


def test_the_example_and_a_rollout_of_its_checkpoint():
    python(ROOT / "examples/rllib_ppo.py")
    assert history().clips()
    assert [clip["global_step"] for clip in history().clips("eval/videos")] == [1000, 2000]

    command("rollout", "checkpoint", "--env", "CartPole-v1", "--episodes", 2)
    clips = histories()[-1].clips()
    assert [clip.numbers[:2] for clip in clips] == [(2000, 0), (2000, 1)]
    assert all(len(decode(clip.path)) == clip["episode_length"] + 1 for clip in clips)


@pytest.mark.parametrize("name", released_names("wandb_rlvideo.rllib"))
def test_what_was_released_is_still_there(name):
    check_still_there(name)


def test_the_released_options_and_their_defaults():
    from wandb_rlvideo.rllib import VideoCallback

    options = parameters(VideoCallback._configure)
    released = {"training": True, "evaluation": True, "evaluation_key": None, "runners": 1}
    assert all(options[name] == f"KEYWORD_ONLY {default}" for name, default in released.items())
    assert issubclass(VideoCallback.using(**released), VideoCallback)


def test_switched_off(monkeypatch):
    monkeypatch.setenv("WANDB_RLVIDEO_DISABLED", "1")
    script("""
        from ray.rllib.algorithms.ppo import PPOConfig
        from wandb_rlvideo.rllib import VideoCallback

        config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0)
        config.training(train_batch_size_per_learner=40, minibatch_size=20, num_epochs=1)
        config.evaluation(evaluation_interval=1, evaluation_duration=1)
        config.callbacks([VideoCallback, VideoCallback.using(every_episodes=1)])
        assert "videos" not in config.build_algo().train()
    """)
    assert list(Path().rglob("*.mp4")) == []


def test_the_docstrings_example():
    assert_that_its_example_runs(wandb_rlvideo.rllib.VideoCallback)


def test_labels_and_the_success_rate_come_from_the_runners():
    with_ray("""
        from support.painted import Chore
        class Chores(Chore):
            def __init__(self, config):
                super().__init__()

        with wandb.init():
            config = config.environment(Chores).env_runners(num_env_runners=1)
            algorithm = config.callbacks(VideoCallback).build_algo()
            algorithm.train()
            algorithm.stop()
    """)
    assert history().success_rates() == {"": 0.5, "easy": 1, "hard": 0}
    assert [clip["label/task"] for clip in history().clips()][:2] == ["easy", "hard"]
