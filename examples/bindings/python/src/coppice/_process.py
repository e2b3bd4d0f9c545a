"""What becomes of open communicators when the process exits or forks."""

import atexit
import contextlib
import multiprocessing
import multiprocessing.util
import os
import sys
import threading
import weakref
from typing import TYPE_CHECKING

from ._errors import Error
from ._requests import running

if TYPE_CHECKING:
    from ._communicator import Communicator

communicators: weakref.WeakSet["Communicator"] = weakref.WeakSet()


@atexit.register
def _end_all() -> None:
    """The library must be done with all buffers before the interpreter frees them."""
    crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    crashed = crashed or isinstance(sys.exception(), Exception)  # in a child of multiprocessing
    left = [comm for comm in communicators if comm._is_open]
    running.stop_all()
    try:
        for comm in () if crashed else left:
            comm._close_quietly()
    finally:
        for comm in left:
            if comm._is_open:  # its peers will see the process end
                comm._is_open = False
                with contextlib.suppress(Error):
                    comm.use_progress_thread(False)
                comm._native.abandon()


def end_with_the_process() -> None:
    """A process that multiprocessing has forked leaves by os._exit, which skips atexit."""
    if multiprocessing.parent_process() and multiprocessing.get_start_method() != "spawn":
        multiprocessing.util.Finalize(None, _end_all_if_alone, exitpriority=0)


def _end_all_if_alone() -> None:
    """It comes before the wait for other threads, which may have calls still to make."""
    if sum(not thread.daemon for thread in threading.enumerate()) == 1:
        _end_all()


def _disown_all() -> None:
    running.disown_all()
    for comm in communicators:
        comm._is_open = False


os.register_at_fork(after_in_child=_disown_all)
