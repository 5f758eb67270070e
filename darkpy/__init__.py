"""darkpy trains Darknet-style convolutional networks on a CPU.

    run = darkpy.train("mnist")
    darkpy.load(run.path).predict(["7.png"])[0].label

Each name is imported on first use, so that `darkpy --help` does not wait for numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from darkpy.errors import DarkpyError as DarkpyError

if TYPE_CHECKING:
    from darkpy.api import export as export
    from darkpy.api import resume as resume
    from darkpy.api import test as test
    from darkpy.api import train as train
    from darkpy.layers.custom import load_layers as load_layers
    from darkpy.layers.custom import register_layer as register_layer
    from darkpy.model.loading import load as load
    from darkpy.model.model import Model as Model
    from darkpy.model.run import Run as Run
    from darkpy.ops.products import gemm as gemm
    from darkpy.ops.products import im2col as im2col
    from darkpy.tasks.evaluation import Epoch as Epoch
    from darkpy.tasks.task import Evaluation as Evaluation
    from darkpy.tasks.task import Prediction as Prediction

__version__ = "0.4.0"

_HOMES = {
    "train": "api",
    "resume": "api",
    "test": "api",
    "export": "api",
    "load": "model.loading",
    "Evaluation": "tasks.task",
    "Model": "model.model",
    "Prediction": "tasks.task",
    "gemm": "ops.products",
    "im2col": "ops.products",
    "load_layers": "layers.custom",
    "register_layer": "layers.custom",
    "Run": "model.run",
    "Epoch": "tasks.evaluation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'darkpy' has no attribute {name!r}")
    return getattr(import_module(f"darkpy.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*_HOMES, "DarkpyError", "__version__"])
