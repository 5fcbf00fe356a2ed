"""A CleanRL-shaped script, unmodified, and TensorBoard syncing."""

import re
from pathlib import Path

import pytest

from support.painted import decode
from support.runs import ROOT, command, history, notices, start, wait, write_script


@pytest.mark.parametrize("flags", [[], ["--fast"]])
def test_clips_match_the_disk_and_what_the_script_printed(flags):
    arguments = ["--track", "--capture-video", "--total-timesteps", 1280]
    result = command("run", *flags, ROOT / "examples/cleanrl_style.py", *arguments)

    def printed(who):
        lines = re.findall(rf"global_step=(\d+), {who}, episodic_return=([\d.]+)", result.stdout)
        return [(int(step), float(score)) for step, score in lines]

    clips = history().clips()
    on_disk = sorted(file.read_bytes() for file in Path("videos").rglob("*.mp4"))
    assert sorted(clip.path.read_bytes() for clip in clips) == on_disk
    *training, evaluation = (clip for clip in clips if "episode_return" in clip.values)
    assert [clip["episode"] for clip in training] == [0, 1, 8]
    for clip in training:
        assert (clip["global_step"], clip["episode_return"]) == printed("env=0")[clip["episode"]]
        if flags:
            assert len(decode(clip.path)) == clip["episode_length"] + 1
    assert [(evaluation["global_step"], evaluation["episode_return"])] == printed("evaluation")


def test_tensorboard_rows_are_as_without_us():
    write_script("""
        os.chdir(sys.argv[1])
        wandb.init(sync_tensorboard=True)
        from torch.utils.tensorboard import SummaryWriter
        writer, env = SummaryWriter("runs/a"), PaintedEnv()
        if sys.argv[1] == "beside":
            env = wandb_rlvideo.record(env, every_episodes=4)
        for step in range(20):
            play(env)
            writer.add_scalar("loss", step / 2, step * 100)
        writer.close()
    """)
    for folder in ("without", "beside"):
        Path(folder).mkdir()
    for process in [start("script.py", folder) for folder in ("without", "beside")]:
        assert len(notices(wait(process).stderr)) <= 1

    without, beside = (history(f).user_rows("loss", "global_step") for f in ("without", "beside"))
    assert len(without) == 20
    # wandb holds the very last TensorBoard row back until the run has exited.
    assert beside[:-1] == without[:-1]
    assert beside[-1] | {"_step": 19} == without[-1]
    assert [clip["episode"] for clip in history("beside").clips()] == [0, 4, 8, 12, 16]
