"""`monitor()`: catching the videos that other people's code writes."""
