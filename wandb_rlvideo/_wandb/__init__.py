"""How clips get from the store to their W&B run, however that run ends."""
