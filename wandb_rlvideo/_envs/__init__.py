"""From an env of any API to steps. Autoreset modes and Atari lives are settled here only."""
