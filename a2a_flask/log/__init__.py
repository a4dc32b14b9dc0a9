"""A task's log of events: writing it, reading it and following it."""
