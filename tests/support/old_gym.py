"""CartPole on any version of OpenAI gym."""

import gym

IS_026 = gym.__version__.startswith("0.26")


def cartpole():
    return gym.make("CartPole-v1", **({"render_mode": "rgb_array"} if IS_026 else {}))


def play_gym(env):
    env.reset()
    length, done = 0, False
    while not done:
        done = any(env.step(0)[2:-1])
        length += 1
    return length
