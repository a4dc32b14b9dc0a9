"""A process on its way out, and what still keeps it."""


class Drain:
    """How far this process's shutdown has come. Every part reads it; the runtime advances it."""

    def __init__(self) -> None:
        #: The process hands new turns to others, and sends idle subscribers away.
        self.begun = False
        #: The time for draining is over: everybody leaves.
        self.over = False
        #: For a test: each run is lost as soon as it has committed a step.
        self.after_each_step = False
        #: By subscription, the tasks for whose turns callers are waiting in this process.
        self.awaited: dict[object, str] = {}
        #: By task, the claims of the turns that run here. Their subscribers may stay.
        self.running: dict[str, object] = {}

    def awaited_tasks(self) -> set[str]:
        return set(self.awaited.copy().values())
