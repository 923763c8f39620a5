"""The signals that ask a process to end."""

import signal


def termination_signals() -> list[signal.Signals]:
    """SIGTERM, and SIGHUP where the system has it and `nohup` has not turned it off."""
    hangup = getattr(signal, "SIGHUP", None)
    if hangup is None or signal.getsignal(hangup) == signal.SIG_IGN:
        return [signal.SIGTERM]
    return [signal.SIGTERM, hangup]
