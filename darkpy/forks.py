"""Locks that are safe across `fork`.

A child has only the thread that forked, so a lock that another thread held would stay taken for
ever, over half-changed data. A fork therefore waits until it has all of these locks itself.
"""

import itertools
import os
import threading
from weakref import WeakValueDictionary

_locks: "WeakValueDictionary[int, threading.RLock]" = WeakValueDictionary()
_numbers = itertools.count()
_forking = threading.RLock()  # keeps the set of locks as it is
_held: list["threading.RLock"] = []


def fork_safe_lock() -> "threading.RLock":
    """A thread that holds one of these may take an older one, but never a newer."""
    with _forking:
        lock = _locks[next(_numbers)] = threading.RLock()
    return lock


def _take_all() -> None:
    _forking.acquire()
    for lock in reversed(list(_locks.values())):
        lock.acquire()
        _held.append(lock)


def _release_all() -> None:
    while _held:
        _held.pop().release()
    _forking.release()


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)
