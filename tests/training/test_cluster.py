"""How a process of a cluster leaves. tests/faults has the real ones."""

import jax
import pytest

from tcjax.training import cluster

NCCL = "INTERNAL: NCCL operation ncclAllReduce failed: unhandled cuda error\nLast NCCL warning: out of memory"


@pytest.mark.parametrize(
    ("message", "is_lost_peer"),
    [
        (NCCL, False),
        ("INTERNAL: optimization_barrier has no sharding", False),
        ("UNKNOWN: Gloo all-reduce failed: Connection closed by peer", True),
    ],
)
def test_only_a_lost_peer_is_called_one(monkeypatch, capsys, message, is_lost_peer):
    def leave(said, status):
        raise SystemExit(status, said)

    monkeypatch.setattr(cluster.Cluster, "_initialize", lambda _: None)
    monkeypatch.setattr(cluster, "_exit_now", leave)
    with pytest.raises(SystemExit) as left, cluster.Cluster(distributed=True).joined():
        raise jax.errors.JaxRuntimeError(message)
    status, said = left.value.args
    assert status == 1
    assert ("another process has stopped" in said) == is_lost_peer
    assert message in said + capsys.readouterr().err
