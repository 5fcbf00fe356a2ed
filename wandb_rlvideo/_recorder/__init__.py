"""From steps to clips: which episodes are filmed, and which are kept. Knows no env."""
