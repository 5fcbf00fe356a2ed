"""One film of several clips, for `wandb-rlvideo reel`."""
