import ctypes
import os
import platform
import types

import pytest

from tcjax.runtime import keep_freed_memory

ARENA_MAX = -8


@pytest.mark.parametrize(("cores", "arenas"), [(2, 1), (96, None)])
def test_only_a_small_host_gets_one_arena(monkeypatch, cores, arenas):
    asked = {}
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", ""))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)), raising=False)
    monkeypatch.setattr(ctypes, "CDLL", lambda _: types.SimpleNamespace(mallopt=asked.__setitem__))
    keep_freed_memory()
    assert asked.get(ARENA_MAX) == arenas
