"""FORWARDER"""

from darkpy.report.page import describe, pictures_on_a_sheet  # noqa: F401
