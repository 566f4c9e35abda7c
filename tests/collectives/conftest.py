"""Let these tests import `batching`, which lies with those of the communicators."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "comms"))
