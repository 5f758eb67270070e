"""What a net can be trained to do, a folder each. task.py is the interface that they all have."""

from darkpy.config import Config
from darkpy.tasks.classify import Classify
from darkpy.tasks.detect import Detect
from darkpy.tasks.multilabel import Multilabel
from darkpy.tasks.regress import Regress
from darkpy.tasks.task import Task

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classify, Multilabel, Regress, Detect)}


def task_of(config: Config) -> type[Task]:
    """The one that the `task` key names, or else that the loss layer suggests."""
    if any(layer.kind == "yolo" for layer in config.layers):
        return Detect
    has_logistic = any(layer.kind == "logistic" for layer in config.layers)
    return TASKS[config.net.dataset.task or (Multilabel if has_logistic else Classify).name]


def for_task(config: Config, name: str = "") -> tuple[Config, list[str]]:
    """The cfg made fit for this task, or for its own; and notes on what that took.

    The result has the `task` key, by which data is read for it, unless it is a plain classifier.
    """
    task = TASKS[name] if name else task_of(config)
    if task is not task_of(config) or task is not Classify:
        config = config.with_net(task=task.name)
    if task_of(config) is not task:
        message = f"[yolo] layers learn boxes, but the data's task is `{task.name}`"
        raise config.layers[-1].error(message, help="name another cfg, or give data with boxes")
    return task.adapt(config)
