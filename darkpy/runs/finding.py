"""FORWARDER"""

from darkpy.model.run import HOME as HOME  # noqa: F401
from darkpy.model.run import differs as differs  # noqa: F401
from darkpy.model.run import find_run as find_run  # noqa: F401
from darkpy.model.run import latest_run_of as latest_run_of  # noqa: F401
from darkpy.model.run import list_runs as list_runs  # noqa: F401
from darkpy.model.run import refuse_to_lose_weights as refuse_to_lose_weights  # noqa: F401
from darkpy.model.run import run_at as run_at  # noqa: F401
