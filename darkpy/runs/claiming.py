"""FORWARDER"""

from darkpy.model.writer import LEASE_SECONDS as LEASE_SECONDS  # noqa: F401
from darkpy.model.writer import Taken as Taken  # noqa: F401
from darkpy.model.writer import check_free as check_free  # noqa: F401
from darkpy.model.writer import locked as locked  # noqa: F401
from darkpy.model.writer import new_run as new_run  # noqa: F401
from darkpy.model.writer import take_lease as take_lease  # noqa: F401
