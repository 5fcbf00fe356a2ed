"""Finished clips: what they are, and where they are kept. Knows nothing of wandb."""
