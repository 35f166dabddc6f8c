"""Joins the processes of a run through `jax.distributed`, and lets none outlive the others."""

import contextlib
import dataclasses
import logging
import os
import re
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from typing import Any, NoReturn

from tcjax.errors import InputError, printable

_TIMEOUT_SECONDS = 60  # for a peer's heartbeat, and for it to reach the shutdown barrier
_GRACE_SECONDS = 2  # lets the peers print the same error before process 0 exits
_LOST_PEER = re.compile(
    "Gloo .*failed|coordination.service|heartbeat timeout|barrier timed out", re.IGNORECASE
)


@dataclasses.dataclass(frozen=True)
class Cluster:
    """How the processes of one run find each other. Every process runs the same command."""

    distributed: bool = False
    """Join the other processes of a Slurm, Open MPI or Kubernetes job, or of a TPU slice."""
    coordinator: str | None = None
    """Anywhere else: HOST:PORT of process 0. Give the next two with it."""
    num_processes: int | None = None
    """How many processes there are."""
    process_id: int | None = None
    """Which of them this is, from 0."""

    def __post_init__(self) -> None:
        given = [value is not None for value in (self.coordinator, self.num_processes, self.process_id)]
        if any(given) and not (all(given) or self.distributed):
            raise InputError("--coordinator, --num-processes and --process-id go together")
        if self.coordinator and not self.coordinator.rpartition(":")[2].isdecimal():
            raise InputError(f"--coordinator must be HOST:PORT, not {self.coordinator!r}")

    @contextlib.contextmanager
    def joined(self) -> Iterator[Any]:
        """Gives the module `hosts`, or None to a lone process. Enter it before JAX computes anything."""
        if self == Cluster():
            yield None
            return
        from tcjax.training import hosts

        self._initialize()
        if not hosts.is_first():
            logging.getLogger("tcjax").setLevel(logging.ERROR)
        try:
            yield hosts
            hosts.gather(None)  # process 0 may still be writing, and JAX gives up on one that leaves late
        except KeyboardInterrupt:
            _exit_now("interrupted", 130)
        except InputError as error:
            _exit_now(str(error), 2)
        except Exception as error:
            if not _is_lost_peer(error):
                traceback.print_exc()
                _exit_now("this process has failed, as shown above; the others will stop too", 1)
            cause = str(error).partition("\n")[0][:200]
            _exit_now(f"another process has stopped; restart all to resume ({cause})", 1)

    def _initialize(self) -> None:
        import jax

        try:
            jax.distributed.initialize(
                self.coordinator,
                self.num_processes,
                self.process_id,
                heartbeat_timeout_seconds=_TIMEOUT_SECONDS,
                shutdown_timeout_seconds=_TIMEOUT_SECONDS,
            )
        except ValueError as error:
            raise InputError(
                f"the other processes cannot be found: {str(error).rstrip('.')}. Outside a cluster that JAX "
                "knows, give --coordinator HOST:PORT, --num-processes and --process-id"
            ) from None
        # JAX has taken SIGTERM for its own way of stopping, which misses a signal before a run's first step.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _exit_now(message: str, status: int) -> NoReturn:
    """Skips the shutdown barrier, which would wait for the other processes. They notice, and exit too."""
    print(*map(printable, f"error: {message}".split("\n")), sep="\n", file=sys.stderr, flush=True)
    time.sleep(_GRACE_SECONDS)
    os._exit(status)


def _is_lost_peer(error: Exception) -> bool:
    """XLA has one exception for everything, so only the text tells. NCCL's faults may be a host's own."""
    return bool(_LOST_PEER.search(str(error))) and "nccl" not in str(error).lower()
