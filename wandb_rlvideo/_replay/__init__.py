"""`replay=True`: filming a taped episode later, in a process of its own."""
