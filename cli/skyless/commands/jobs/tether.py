"""`jobs launch --cancel-on-exit`: the jobs end with the command, unless it is killed outright."""

import signal
import sys
import threading
import time
from contextlib import suppress
from types import FrameType
from typing import Any, Self

from skyless.commands.output import hints
from skyless.sdk.jobs import wording
from skyless.sdk.jobs.recall import RecallableLaunch
from skyless.sdk.terminal import say
from skyless.spec.errors import SkylessError

CANCEL_SECONDS = 9.0  # GitHub's runner kills a step 10 s after its first signal


class _Signalled(BaseException):
    """Not a KeyboardInterrupt, which would be told that the job goes on."""

    def __init__(self, number: int) -> None:
        self.number = number


class Tether:
    """If its block is left by a signal or an error, what was sent through `launch` is cancelled."""

    def __init__(self) -> None:
        self.launch = RecallableLaunch()
        self._thread = threading.Thread(target=self._cancel, daemon=True)
        self._handlers: dict[int, Any] = {}
        self._give_up: float | None = None
        self._cancelled: list[int] | None = None
        self._failure = "The control plane did not answer in time."

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if not (number == signal.SIGHUP and signal.getsignal(number) is signal.SIG_IGN):  # as under nohup
                self._handlers[number] = signal.signal(number, self._on_signal)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self._begin()
            self._thread.join(max((self._give_up or 0) - time.monotonic(), 0))
            with suppress(OSError):  # the terminal may be gone
                self._report()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if isinstance(error, _Signalled):
            sys.exit(128 + error.number)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        """The cancelling starts here, since unwinding may first wait for a download. Later signals change nothing."""
        if self._begin():
            raise _Signalled(number)

    def _begin(self) -> bool:
        if self._give_up is not None:
            return False
        self._give_up = time.monotonic() + CANCEL_SECONDS
        self._thread.start()
        return True

    def _cancel(self) -> None:
        try:
            self._cancelled = self.launch.recall()
        except SkylessError as error:
            self._failure = str(error)

    def _report(self) -> None:
        if self._cancelled:
            say(f"Cancelled {wording.numbered(self._cancelled, 'job')}. The machines are being given back.", "33")
        elif self._cancelled is None:
            say(f"The job may still be running, since it could not be cancelled. {self._failure}", "31")
            say(hints(("Find it", "jobs queue"), ("Cancel it", "jobs cancel ID")))
