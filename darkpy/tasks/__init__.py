"""What a net can be trained to do, a folder each. task.py is the interface that they all have."""

from darkpy.config import Config
from darkpy.tasks.classify import Classify
from darkpy.tasks.task import Task

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classify,)}


def task_of(config: Config) -> type[Task]:
    return TASKS[config.net.dataset.task or Classify.name]
