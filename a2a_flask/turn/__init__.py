"""The author's side of a turn: what a handler is given, can do and returns."""
