"""Delivers Ctrl+C as a KeyboardInterrupt only where it can propagate."""

import signal
import sys
import threading
import traceback
from types import FrameType

_RETRY_DELAY_S = 0.01


def install_interrupt_handler() -> None:
    """Defer SIGINT during imports and finalizers. A SIGINT that the parent process ignores stays ignored."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _handle_interrupt)
        sys.unraisablehook = _handle_unraisable


def _handle_interrupt(_signal_number: int, frame: FrameType | None) -> None:
    # Extension modules swallow an exception raised during their import, or report it as an ImportError.
    if not any(caller.f_code.co_name == "_find_and_load" for caller, _ in traceback.walk_stack(frame)):
        raise KeyboardInterrupt
    _resend_interrupt()


def _handle_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python discards an exception raised in `__del__` or in a weakref callback."""
    if unraisable.exc_type is KeyboardInterrupt:
        _resend_interrupt()
    else:
        sys.__unraisablehook__(unraisable)


def _resend_interrupt() -> None:
    timer = threading.Timer(_RETRY_DELAY_S, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT))
    timer.daemon = True
    timer.start()
