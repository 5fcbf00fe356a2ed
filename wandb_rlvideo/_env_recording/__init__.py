"""Filming an env: `record()`, the drop-in `RecordVideo`, and playing a policy on camera."""
