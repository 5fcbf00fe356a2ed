"""The global training step: where it can come from, and which source is believed."""
