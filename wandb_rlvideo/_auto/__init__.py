"""`monitor(record=True)`: finding the env that trains, and filming it."""
