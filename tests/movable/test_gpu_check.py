"""The section of scripts/gpu-check that moves memory, with the client that needs no GPU."""

import time

import pytest

from gpu_check import moving
from gpu_check.session import Session


@pytest.fixture
def session():
    return Session(simulated=True, quick=True, deadline=time.monotonic() + 120)


def test_the_check_reports_what_moved(session):
    moving.check_moves(session)
    assert session.failures == []
    assert "| cuda-bindings | the same | 40 MiB | 2 MiB | 64 MiB |" in "".join(session.lines)


def test_the_check_fails_when_nothing_could_move(session, monkeypatch):
    monkeypatch.setitem(moving.VARIABLES, "CUSIM_VMM", "0")
    moving.check_moves(session)
    assert session.failures == [
        "cuda-bindings: nothing was relocated; the obstacle was 1 (see cuota.h)"
    ]


def test_the_check_fails_when_a_suspension_is_only_partial():
    moved = {
        "losses": [1],
        "relocated": 2,
        "suspended": 2,
        "errors": ["cuota_suspend gave error 2"] * 4,
    }
    assert moving.complaint({"losses": [1]}, moved) == "cuota_suspend gave error 2"
