"""Real targets in the form that is learned."""

from fastml._tasks.targets import Targets, TargetUnits


def standardized(task: Targets) -> tuple[Targets, TargetUnits | None]:
    """The task with mean 0 and variance 1."""
    return task.standardized()
