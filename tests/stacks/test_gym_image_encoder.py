"""gym up to 0.25, which has an encoder of its own."""

import gym
from gym.wrappers.monitoring.video_recorder import ImageEncoder

from support.old_gym import cartpole, play_gym
from support.runs import finish, notices, stored
from wandb_rlvideo import monitor


class Homemade(gym.Wrapper):
    def reset(self):
        self.encoder = ImageEncoder("mine.mp4", (400, 600, 3), 30, 30)
        return self.env.reset()

    def step(self, action):
        result = self.env.step(action)
        self.encoder.capture_frame(self.env.render(mode="rgb_array"))
        if result[2]:
            self.encoder.close()
        return result


def test_a_wrapper_around_image_encoder_gets_its_episode(run):
    monitor()
    env = Homemade(cartpole())
    length = play_gym(env)
    env.encoder.close()
    assert finish(run).numbers() == [(length, 0, length, length)]


def test_a_failure_of_its_ffmpeg_gets_one_warning(capsys):
    monitor()
    ImageEncoder("no/such/folder.mp4", (64, 64, 3), 30, 30).close()
    assert stored() == []
    (warning,) = notices(capsys.readouterr().err)
    assert "exited with code" in warning
