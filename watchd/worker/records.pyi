from watchd.records.builds import *  # noqa: F403
from watchd.records.evidence import *  # noqa: F403
from watchd.records.results import Summary as Summary
from watchd.records.worker_protocol import *  # noqa: F403
