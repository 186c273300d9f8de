"""The verdicts of scripts/gpu-check: each can fail."""

import time

import pytest

from gpu_check import frameworks, moving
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


def test_work_with_no_public_call_fails_the_check_and_so_does_an_empty_trace():
    found = {
        "cuBLAS": {"cuLaunchKernel": 3},
        "cuDNN": {"cuLaunchKernel": 1, "no public call": 2},
        "cuFFT": {},
    }
    assert frameworks.private_work(found) == [
        "cuDNN submitted work with no public call (2 in all)",
        "CUPTI saw no work of cuFFT",
    ]
