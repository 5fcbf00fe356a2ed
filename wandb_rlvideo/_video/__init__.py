"""Frames in, mp4 files out. Knows nothing of envs or of W&B."""
