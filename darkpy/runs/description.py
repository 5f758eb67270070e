"""FORWARDER"""

from darkpy.model.description import INPUT_KEYS as INPUT_KEYS  # noqa: F401
from darkpy.model.description import SUFFIX as SUFFIX  # noqa: F401
from darkpy.model.description import Description as Description  # noqa: F401
from darkpy.model.description import TrainingData as TrainingData  # noqa: F401
from darkpy.model.description import description_path as description_path  # noqa: F401
from darkpy.model.description import has_description as has_description  # noqa: F401
from darkpy.model.description import input_keys_in as input_keys_in  # noqa: F401
from darkpy.model.description import read_description as read_description  # noqa: F401
