"""HTML for watching clips. It only reads the clips that it is given."""
