"""A task is what a model does. To add one, write a module here and list it in TASKS."""

from pipeline.data.dataset import Shape
from pipeline.tasks.classify import Classification
from pipeline.tasks.task import Task

TASKS: dict[str, Task] = {"classify": Classification()}


def task_of(shape: Shape) -> Task:
    return TASKS[shape.task]
