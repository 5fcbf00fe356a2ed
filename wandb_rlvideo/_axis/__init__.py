"""The axis of the script's own curves, and where a moment of training lies on it. No I/O."""
