"""Process-wide settings. The commands apply them; importing tcjax changes nothing."""

import ctypes
import importlib
import logging
import os
import platform
import sys
import warnings
from pathlib import Path
from types import ModuleType

from tcjax.errors import InputError

_LEAST_COMPILE_SECONDS = 0.2  # a quicker program is not worth keeping
_FEW_CORES = 4


def cache_folder() -> Path:
    """Where prepared data and compiled programs are kept. All of it can be deleted."""
    import platformdirs  # here, since the training loop runs without it

    return Path(os.environ.get("TCJAX_CACHE") or platformdirs.user_cache_dir("tcjax", appauthor=False))


def training_package(name: str) -> ModuleType:
    """Imports a package that only training needs, and that is not installed on every platform."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        remedy = f"pip install {name.replace('_', '-')}"
        if sys.platform == "win32":
            remedy = "ArrayRecord has no build for Windows, so train under WSL; the run then opens here"
        raise InputError(f"training needs the package {name}, which is not installed: {remedy}") from None


def use_compilation_cache() -> None:
    """Keeps compiled programs between runs, unless the user has set JAX's cache up already."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _LEAST_COMPILE_SECONDS)


def use_compilation_cache_if_needed() -> None:
    """The same without importing JAX, for a command that may do without it."""
    if "jax" in sys.modules:
        use_compilation_cache()
    elif "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache_folder() / "compiled")
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = str(_LEAST_COMPILE_SECONDS)


def hide_late_failures() -> None:
    """After a checkpoint fails to load or save, Orbax's other transfers fail too. Hides those errors."""

    def hook(unraisable: "sys.UnraisableHookArgs") -> None:
        code = getattr(unraisable.object, "cr_code", None)
        if not (
            str(unraisable.exc_value) == "Event loop is closed" or (code and "orbax" in code.co_filename)
        ):
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = hook
    logging.getLogger("asyncio").addFilter(_is_not_about_orbax)
    warnings.filterwarnings("ignore", r"coroutine '.*(serialize|_read_array).*' was never awaited")


def _is_not_about_orbax(record: logging.LogRecord) -> bool:
    return "orbax" not in record.getMessage()


def keep_freed_memory() -> None:
    """Has glibc reuse large blocks rather than return them to the kernel. Call it before JAX starts.

    XLA on a CPU allocates its scratch memory anew for every step, and otherwise faults in each page again.
    Only the main arena can keep such blocks, but the many threads of a large host would queue for its lock.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # from malloc.h
        one_arena = [(arena_max, 1)] if len(os.sched_getaffinity(0)) <= _FEW_CORES else []
        for parameter, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), *one_arena):
            ctypes.CDLL(None).mallopt(parameter, value)
