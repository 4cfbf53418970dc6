"""`sim:KIND[:SEED]`, its settings, and geometries from probeinterface files."""

import json
import math

import numpy as np
import pytest
from probeinterface import Probe, ProbeGroup, write_probeinterface

from bioloop.analysis.measures import measure
from bioloop.arrays.registry import DriverRequest, open_driver
from bioloop.arrays.simulated import simulated_driver
from bioloop.culture.assays import DIRECT_US, listen, stimulate
from bioloop.culture.model import Culture
from bioloop.errors import InputError
from bioloop.rig.array import Array
from bioloop.rig.probes import read_probe
from bioloop.rig.signals import Command, Purpose, Status, biphasic


def opened(spec, **options):
    return open_driver(DriverRequest(spec, fast=True, options=options))


def grid(side, pitch=200.0, units="um", shapes="circle", size=None):
    probe = Probe(si_units=units)
    positions = pitch * np.stack(np.divmod(np.arange(side * side), side), axis=1)
    probe.set_contacts(positions, shapes=shapes, shape_params=size or {"radius": 15})
    return probe


@pytest.fixture
def written(tmp_path):
    def write(probe):
        write_probeinterface(tmp_path / "probe.json", probe)
        return tmp_path / "probe.json"

    return write


@pytest.mark.parametrize(
    ("spec", "name"), [("sim:young", "sim:young:0"), (" SIM: Empty :007", "sim:empty:7")]
)
def test_a_spec_gets_its_canonical_name(spec, name):
    info = opened(spec).info
    assert (info.name, info.simulated, info.virtual_time) == (name, True, True)


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("sim", {}, "KIND is one of mature"),
        ("sim:old", {}, "KIND is one of mature"),
        ("sim:mature:1:2", {}, "KIND is one of mature"),
        ("sim:mature:", {}, "whole number"),
        ("sim:mature:-1", {}, "whole number"),
        ("sim:mature:" + "9" * 5000, {}, "whole number"),
        ("sim:mature", {"evoked_gain": -1}, r"driver\.evoked_gain is -1; allowed: .*0.* 4"),
        ("sim:mature", {"cells": 10**9}, r"driver\.cells .* up to 100000"),
        ("sim:mature", {"gain": 1}, r"unknown setting driver\.gain"),
        ("sim:mature", {"probe_file": "absent.json"}, "cannot read probe file absent.json"),
        ("sim:unresponsive", {"evoked_gain": 0.5}, r"driver\.evoked_gain has no effect"),
        ("sim:empty", {"cells": 2000}, r"driver\.cells has no effect"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_named(spec, options, message):
    with pytest.raises(InputError, match=message):
        opened(spec, **options)


def test_a_culture_moves_to_a_new_clock_at_its_own_time():
    culture = Culture("empty", 0)
    culture.rest(5_000_000)
    assert simulated_driver(culture, fast=True).now_us() == 5_000_000
    assert simulated_driver(culture, fast=False).now_us() >= 5_000_000


@pytest.mark.parametrize(("side", "pitch_um"), [(2, 350), (32, 17.5), (32, 87.5)])
def test_any_geometry_bursts_answers_pulses_and_passes_the_gate(side, pitch_um, written):
    driver = opened("sim:mature:1", probe_file=str(written(grid(side, pitch_um))))
    assert driver.info.geometry.count == side * side
    with Array(driver) as array:
        array.send(Command(1, 1000, 9000, 9000, [biphasic(1000, 1, 2.0, 120, Purpose.PROBE)]))
        reply = array.receive()
    assert reply.status is Status.OK and len(reply.pulses) == 1
    activity = measure(*listen(driver.tissue, 30))
    assert activity.active_electrodes > side * side / 3 and activity.mean_sttc > 0.3
    sites = [[site] for site in range(0, side * side, 1 + side * side // 20)]
    assert stimulate(driver.tissue, sites * 20, 20).chances(*DIRECT_US).max() > 0.4


def test_units_wiring_area_and_material_are_read(written):
    probe = grid(2, 0.2, "mm", "rect", {"width": 0.01, "height": 0.02})
    probe.set_device_channel_indices([4, -1, 0, 2])
    probe.annotate(material="Pt")
    geometry = read_probe(written(probe))
    assert geometry.usable == (0, 2, 4)
    assert [geometry.positions_um[n] for n in geometry.usable] == [(200, 0), (200, 200), (0, 0)]
    assert (geometry.area_um2, geometry.material) == (pytest.approx(200), "Pt")


def test_several_probes_a_flat_3d_probe_and_a_byte_order_mark_are_read(written):
    group, second = ProbeGroup(), grid(2)
    second.move([1000, 0])
    group.add_probe(grid(2))
    group.add_probe(second)
    assert read_probe(written(group)).positions_um[4] == (1000, 0)
    flat = read_probe(written(grid(3)))
    assert (flat.area_um2, flat.material) == (pytest.approx(math.pi * 225), None)
    path = written(grid(3).to_3d())
    path.write_text(path.read_text(), encoding="utf-8-sig")
    assert read_probe(path) == flat


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"si_units": "inch"}, "si_units|units"),
        ({"si_units": "m"}, "over 100 mm apart"),
        ({"contact_positions": [[0, 0], [0, 1], [1, 0], [1, math.nan]]}, "at no position"),
        ({"device_channel_indices": [0, 1, 2, 2]}, "channel"),
        ({"device_channel_indices": [0, 1, 2, 1024]}, "1025 channels; allowed: 1 to 1024"),
        ({"device_channel_indices": [-1] * 4}, "0 channels"),
        ({"contact_shape_params": [{}] * 4}, "radius"),
        ({"contact_positions": None}, "not a probeinterface"),
    ],
)
def test_a_bad_probe_is_refused_with_its_cause(changes, message, written):
    path = written(grid(2))
    content = json.loads(path.read_text())
    content["probes"][0] |= changes
    path.write_text(json.dumps(content))
    with pytest.raises(InputError, match=message):
        read_probe(path)


@pytest.mark.parametrize("content", [b"", b"[1]", b"{}", b"\x89HDF\r\n", b"[" * 100_000], ids=len)
def test_a_foreign_file_is_refused(content, tmp_path):
    (tmp_path / "probe.json").write_bytes(content)
    with pytest.raises(InputError, match="not a probeinterface JSON file"):
        read_probe(tmp_path / "probe.json")
