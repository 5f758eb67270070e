"""FORWARDER"""

from darkpy.model.run import BEST as BEST  # noqa: F401
from darkpy.model.run import DESCRIPTIONS as DESCRIPTIONS  # noqa: F401
from darkpy.model.run import FAMILIAR as FAMILIAR  # noqa: F401
from darkpy.model.run import FILES as FILES  # noqa: F401
from darkpy.model.run import FOLDS as FOLDS  # noqa: F401
from darkpy.model.run import HISTORY as HISTORY  # noqa: F401
from darkpy.model.run import LABELS as LABELS  # noqa: F401
from darkpy.model.run import LAST as LAST  # noqa: F401
from darkpy.model.run import MODEL_CFG as MODEL_CFG  # noqa: F401
from darkpy.model.run import RECORD as RECORD  # noqa: F401
from darkpy.model.run import REPORT as REPORT  # noqa: F401
from darkpy.model.run import RESULTS as RESULTS  # noqa: F401
from darkpy.model.run import RESULTS_VERSION as RESULTS_VERSION  # noqa: F401
from darkpy.model.run import SEEN as SEEN  # noqa: F401
from darkpy.model.run import STATE as STATE  # noqa: F401
from darkpy.model.run import Run as Run  # noqa: F401
from darkpy.model.run import first_not_finite as first_not_finite  # noqa: F401
