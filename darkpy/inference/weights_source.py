"""FORWARDER"""

from darkpy.model.weights import FoundWeights as FoundWeights  # noqa: F401
from darkpy.model.weights import find_weights as find_weights  # noqa: F401
from darkpy.model.weights import is_weights_file as is_weights_file  # noqa: F401
from darkpy.model.weights import pretrained_of as pretrained_of  # noqa: F401
