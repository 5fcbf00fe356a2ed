"""Clips that are filmed on one machine and logged on another, with no disk in common."""
