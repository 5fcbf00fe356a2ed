"""A Recorder on torch and JAX values, and a recorded env under torch.compile and DDP."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from support.painted import Clipped, PaintedEnv, decode, paint, play, stamps, whole_episode
from support.runs import history, notices, numbers, script, stored
from wandb_rlvideo import Recorder, monitor, record


def test_a_dream_that_carries_gradients():
    latents = torch.arange(6.0, requires_grad=True) * 1
    seen = set()

    def draw(latent):
        seen.add((type(latent["z"]), latent["z"].untyped_storage().nbytes()))
        return torch.tensor(paint(0, 0, int(latent["z"]))).permute(2, 0, 1) / 255

    rewards = torch.full((5, 1), 0.1, dtype=torch.float64, requires_grad=True)
    Recorder(draw).episode({"z": latents}, rewards, step=torch.tensor(64))
    assert numbers(stored()) == [(64, 0, sum([0.1] * 5), 5)]
    assert stamps(stored()[0].path) == whole_episode(0, 5)
    assert seen == {(torch.Tensor, 4)}


def test_the_outputs_of_a_scan():
    def step(carry, _):
        t, key = carry
        output = {"t": t % 4, "episode": t // 4, "key": key}, jnp.bfloat16(2), t % 4 == 3
        return (t + 1, jax.random.split(key)[0]), output

    carry, scan = (0, jax.random.key(0)), jax.jit(lambda c: jax.lax.scan(step, c, length=6))
    draw = lambda state: paint(0, int(state["episode"]), int(state["t"]))  # noqa: E731
    with Recorder(draw, num_envs=16, every_episodes=1) as recorder:
        for _ in range(2):
            carry, outputs = scan(carry)
            recorder.extend(*outputs, step=carry[0] * 16)
    assert numbers(stored()) == [(64 * (n + 1), n, 8, 4) for n in range(3)]
    assert [stamps(clip.path) for clip in stored()] == [whole_episode(n, 3) for n in range(3)]


@pytest.mark.parametrize("convert", [torch.tensor, jnp.asarray], ids=["torch", "jax"])
def test_pictures_one_step_at_a_time(convert):
    recorder = Recorder()
    for t in range(3):
        recorder.add(convert(paint(0, 0, t) / np.float32(255)), convert([1.5]), convert(t == 2))
    assert numbers(stored()) == [(3, 0, 4.5, 3)]
    assert stamps(stored()[0].path) == whole_episode(0, 2)


def test_a_compiled_function_steps_a_monitored_env():
    monitor()
    env = Clipped(PaintedEnv())
    env.reset()
    act = torch.compile(lambda x: x + env.step(0)[1], backend="eager")
    assert [act(torch.zeros(1)).item() for _ in range(3)] == [1, 1, 1]
    evaluation = record(PaintedEnv([1]), key="eval")
    evaluation.reset()
    evaluation.step(0)
    assert (env.unwrapped.steps, stored()[0].global_step) == (3, 3)


def test_ranks_that_a_script_spawns_by_itself_put_the_count_in_doubt():
    result = script("""
        import os, torch.distributed as dist, torch.multiprocessing, wandb
        from support.steps import filmed

        def train(rank):
            os.environ["GLOO_SOCKET_IFNAME"] = "lo"
            meeting = f"file://{os.getcwd()}/ranks"
            dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=2)
            if rank == 0:
                wandb.init()
                play(filmed(), 2)
            dist.barrier()
            dist.destroy_process_group()
            wandb.finish()

        if __name__ == "__main__":
            torch.multiprocessing.spawn(train, nprocs=2)
    """)
    assert [clip["global_step"] for clip in history().clips()] == [10, 20]
    assert sum("one of 2 ranks" in notice for notice in notices(result.stderr)) == 1


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: torch.tensor(x, requires_grad=True) * 1,
        lambda x: torch.tensor(x, dtype=torch.bfloat16),
        lambda x: [torch.tensor(each, requires_grad=True) for each in x],
        lambda x: jnp.asarray(x, jnp.bfloat16),
    ],
    ids=["gradient", "bfloat16", "list", "jax"],
)
def test_signals_may_be_tensors(convert):
    envs = record(gym.vector.SyncVectorEnv([lambda: PaintedEnv([1])] * 2), env_index=1)
    envs.reset()
    envs.annotate(value=convert([[1.0], [2.0]]), policy=convert([[0.5, 0.5], [0.25, 0.75]]))
    envs.step([0, 0])
    signals = {name: each.tolist() for name, each in stored()[0].signals().items()}
    assert signals == {"reward": [2], "value": [2], "policy": [[0.25, 0.75]]}


def test_an_overlay_functions_tensors_read_as_numbers():
    for value in (torch.full((1, 2), 0.5, requires_grad=True), "0.5 0.5"):
        play(record(PaintedEnv(), overlay=lambda _, v=value: {"π": v}, step=lambda: 0))
    assert np.array_equal(*(decode(clip.path) for clip in stored()))


def test_a_tensor_that_is_changed_after_annotate_keeps_its_value_at_the_call():
    value = torch.zeros(1)
    env = record(PaintedEnv([2]), key="env")
    with Recorder() as recorder:
        for step in range(2):
            for each in (recorder, env):
                each.annotate(value=value.fill_(step), pair=(value, value))
            value.fill_(9)
            recorder.add(paint(0, 0, step), 1, done=step)
            env.reset() if step == 0 else None
            env.step(0)
    for clip in stored():
        assert clip.signals()["value"].tolist() == [0, 1]
        assert clip.signals()["pair"].tolist() == [[0, 0], [1, 1]]
    assert len(stored()) == 2
