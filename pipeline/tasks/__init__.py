"""A task is what a model does. A new one is a module here, and a line in TASKS."""

from pipeline.data.dataset import Shape
from pipeline.tasks.classify import Classification
from pipeline.tasks.task import Task

TASKS: dict[str, Task] = {"classify": Classification()}


def task_of(shape: Shape) -> Task:
    return TASKS[shape.task]
