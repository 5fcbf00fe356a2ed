"""Following envs of any API. Autoreset modes and Atari lives are settled here, and only here."""
