"""W&B's shared mode, and several live runs in one process. Both need a recent wandb."""

import gymnasium as gym
import pytest
import wandb

from support.fake_wandb_server import FakeWandbServer
from support.painted import PaintedEnv, made, play, stamps, whole_episode
from support.runs import finish, histories, notices, start, stored, wait, write_script
from wandb_rlvideo import monitor, record


def test_two_nodes_log_to_one_shared_run():
    write_script("""
        rank = int(sys.argv[1])
        os.mkdir(f"node{rank}")
        os.chdir(f"node{rank}")
        settings = wandb.Settings(mode="shared", x_label=f"rank{rank}", x_primary=rank == 0)
        with wandb.init(id="together", project="p", settings=settings) as run:
            env = PaintedEnv(lengths=[4 + rank])
            env = wandb_rlvideo.record(env, key=f"videos/rank{rank}", every_episodes=1)
            for _ in range(3):
                play(env)
                run.log({f"loss{rank}": 1})
    """)
    with FakeWandbServer() as server:
        for process in [start("script.py", rank, env=server.env) for rank in (0, 1)]:
            assert notices(wait(process).stderr) == ["3 clips recorded, 3 logged."]
    received = server.runs["p/together"]
    for rank in (0, 1):
        key = f"videos/rank{rank}"
        rows = [row for row in received.history if key in row]
        assert [row[f"{key}/global_step"] for row in rows] == [n * (4 + rank) for n in (1, 2, 3)]
        uploaded = [received.files[row[key]["path"]] for row in rows]
        assert uploaded == [clip.path.read_bytes() for clip in stored(f"node{rank}")]
        assert sum(f"loss{rank}" in row for row in received.history) == 3


@pytest.mark.parametrize("second", ["record", "monitor"])
def test_runs_that_are_live_together_each_get_their_own(second):
    a, b = (wandb.init(id=name, reinit="create_new") for name in "ab")
    long = record(PaintedEnv([40]), run=a)
    if second == "record":
        short = record(PaintedEnv([3]), run=b)
    else:
        monitor(run=b)
        short = gym.wrappers.RecordVideo(made(lengths=[3]), "videos")
    play(long)
    play(short)
    b.finish()
    a.finish()
    wandb.teardown()
    assert [h.numbers() for h in histories()] == [[(40, 0, 80, 40)], [(3, 0, 6, 3)]]


def test_a_run_that_links_to_media_survives_the_stores_pruning():
    run = wandb.init(settings=wandb.Settings(allow_media_symlink=True))
    play(record(PaintedEnv(), max_disk_mb=1e-6))
    (clip,) = finish(run).clips()
    assert stored() == []
    assert stamps(clip.path) == whole_episode(0, 5)
