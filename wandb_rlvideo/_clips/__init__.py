"""Finished clips: what they are, where they are kept, and how they reach a run."""
