"""How a stretch on the array begins, and what it leaves behind."""

import os
import sys
import weakref

import pytest
from support import require

import bioloop
from bioloop.loop.engagement import engage
from bioloop.record.dose import DoseLedger


def test_a_failure_to_start_is_a_fault_with_its_cause(tmp_path):
    (tmp_path / "ticks.arrow").mkdir()
    with (
        bioloop.open_array("sim:empty", fast=True) as array,
        pytest.raises(bioloop.Fault, match="cannot write the record"),
        engage(array, DoseLedger(None), tmp_path, {}, 100_000, 5000),
    ):
        pytest.fail("no tick may follow")
    assert bioloop.load_session(tmp_path).stop_reason == "record_failed"


@pytest.mark.parametrize("fast", [False, True])
def test_only_real_time_asks_to_go_first_and_only_while_it_lasts(tmp_path, monkeypatch, fast):
    require(sys.platform == "linux", "scheduling classes are Linux's")
    # Whether the system would grant it depends on the user.
    priorities = [0]
    monkeypatch.setattr(os, "sched_getparam", lambda _: os.sched_param(priorities[-1]))
    monkeypatch.setattr(os, "sched_setscheduler", lambda *to: priorities.append(to[2][0]))
    with (
        bioloop.open_array("sim:empty", fast=fast) as array,
        engage(array, DoseLedger(None), tmp_path, {}, 100_000, 5000),
    ):
        assert priorities[-1] == (0 if fast else 1)
    assert priorities[-1] == 0


def test_what_an_earlier_stretch_left_in_cycles_is_freed(tmp_path, monkeypatch):
    monkeypatch.setattr("bioloop.loop.garbage.COLLECT_EVERY_CPU_S", 0)
    pacers = []
    for _ in range(2):
        with (
            bioloop.open_array("sim:empty", fast=True) as array,
            engage(array, DoseLedger(None), tmp_path, {}, 100_000, 5000) as engagement,
        ):
            pacers.append(weakref.ref(engagement.pacer))
        del engagement
    assert pacers[0]() is None
