"""What a net can be trained to do. task.py is all that the rest of darkpy knows of a task."""

from pkgutil import resolve_name

from darkpy.config import Config
from darkpy.config.section import suggest
from darkpy.errors import DarkpyError
from darkpy.tasks.masks import Masks
from darkpy.tasks.targets import Classes, Numbers, Shapes, Tags, Targets
from darkpy.tasks.task import Task

HOMES = {
    "classify": "darkpy.tasks.classify:Classify",
    "multilabel": "darkpy.tasks.multilabel:Multilabel",
    "regress": "darkpy.tasks.regress:Regress",
    "detect": "darkpy.tasks.detect:Detect",
    "segment": "darkpy.tasks.segment:Segment",
}
# These tasks need a head of their own, which no other task can read.
HEADS = {"detect": "[yolo] layer", "segment": "[softmax] with spatial=1"}


def task_named(name: str) -> type[Task]:
    """Each is imported on first use, since that takes numba a while."""
    if name not in HOMES:
        raise DarkpyError(f"there is no task `{name}`\nhelp: {suggest(name, HOMES)}")
    return resolve_name(HOMES[name])


def targets_of(name: str) -> type[Targets]:
    """The kind of label that a task needs. One that a kind names need not be imported for that."""
    named = {kind.task: kind for kind in (Classes, Tags, Numbers, Shapes, Masks)}
    return named.get(name) or task_named(name).targets


def task_of(config: Config) -> type[Task]:
    """The one that the `task` key names, or else that the layers suggest."""
    name, kinds = config.net.dataset.task, {layer.kind for layer in config.layers}
    if name and name not in HOMES:
        raise config.net_section.error(f"there is no task `{name}`", "task", suggest(name, HOMES))
    usual = "multilabel" if "logistic" in kinds else "classify"
    return task_named(task_of_head(config) or name or usual)


def task_of_head(config: Config) -> str:
    """The name of the only task that can read the net's output, or "" if any other can."""
    for layer in config.layers:
        if layer.kind == "yolo":
            return "detect"
        if layer.kind == "softmax" and layer.flag("spatial", False):
            return "segment"
    return ""


def tasks_for(config: Config) -> list[str]:
    """The names of the tasks that this cfg can be made to learn."""
    only = task_of_head(config)
    return [only] if only else [name for name in HOMES if name not in HEADS]


def for_task(config: Config, name: str = "") -> tuple[Config, list[str]]:
    """The cfg made fit for this task, or for its own; and notes on what that took.

    The result has the `task` key, by which data is read for it, unless it is a plain classifier.
    """
    task = task_named(name) if name else task_of(config)
    if task is not task_of(config) or task.name != "classify":
        config = config.with_net(task=task.name)
    if task_of(config) is not task:
        learnt = task_of(config).meaning
        message = f"this net learns {learnt}, but the data's task is `{task.name}`"
        raise config.layers[-1].error(message, help="name another cfg, or give it other data")
    if task.name in HEADS and not task_of_head(config):
        raise DarkpyError(
            f"{config.path.name} has no {HEADS[task.name]}, so it cannot learn {task.meaning}\n"
            f"help: name no cfg, as in `darkpy train --data DATA`, for the bundled `{task.name}`"
        )
    if "folds" in config.net_section and config.net.dataset.folds and not task.has_folds:
        message = f"the task `{task.name}` cannot be cross-validated"
        help = "remove it; validation=0.25 gives a firmer figure than the default"
        raise config.net_section.error(message, "folds", help)
    if config.net.input.tile and not task.targets.have_places:
        message = f"windows are for boxes and masks, but this net gives {task.meaning}"
        raise config.net_section.error(message, "tile", "remove it, or raise `width` and `height`")
    return task.adapt(config)
