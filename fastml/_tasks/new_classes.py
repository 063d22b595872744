"""The task that `generalize` names."""

from fastml._tasks.targets import Classes
from fastml._tasks.task import Task


def class_task(classes: Classes, generalize: str) -> Task:
    """With too few classes to hold any out, rows are."""
    return classes.generalizing_to(generalize)
