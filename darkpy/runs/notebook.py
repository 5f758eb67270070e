"""FORWARDER"""

from darkpy.notebook import as_html as as_html  # noqa: F401
