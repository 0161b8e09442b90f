"""The signals that ask a run to end, besides Ctrl-C. Windows has no SIGHUP."""

import signal

ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
