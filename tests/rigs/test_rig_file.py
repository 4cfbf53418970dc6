"""The rig file as people write it. Nothing here connects to anything."""

import pytest
from support import ROOT

import bioloop
from bioloop.arrays.rigs.file import electrodes_by_channel, read_rig
from bioloop.emulators.emulation import emulate
from bioloop.errors import InputError
from bioloop.rig.geometry import standard_grid

EXAMPLES = {name: (ROOT / f"runbooks/{name}-rig.toml").read_text() for name in ("intan", "stimjim")}


def read(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "rig.toml").write_bytes(text.encode(encoding))
    rig, geometry = read_rig(path, {})
    return geometry, electrodes_by_channel(rig.electrodes), rig.model_dump(exclude={"electrodes"})


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_an_example_saved_on_windows_in_other_letters_reads_the_same(tmp_path, name, encoding):
    clean = read(tmp_path, EXAMPLES[name])
    assert clean[0].fingerprint == standard_grid().fingerprint
    text = (
        EXAMPLES[name]
        .replace("diameter_um", "Diameter-um")
        .replace(f"[{name}]", f"[{name.upper()}]")
    )
    text = text.replace('"A-0', '" a-0').replace('"Electrode ', '"ELECTRODE  ')
    assert read(tmp_path, f"# 30 µm\n{text}".replace("\n", "\r\n"), encoding) == clean


@pytest.mark.parametrize(
    ("name", "right", "wrong", "message"),
    [
        ("intan", "marker_output", "marker_ouput", "did you mean intan.marker_output"),
        ("intan", "[intan]", "[intann]", "did you mean intan.port"),
        ("intan", "port = 5000", "port = 5000\ntiming_ms = 4", "did you mean timing_ms"),
        ("intan", "[intan]", "[stimjim]\n[intan]", r"either an \[intan\] table, or"),
        ("intan", 'material = "TiN"', "", "electrodes.material is missing"),
        ("intan", '"TiN"', '"gold"', "allowed: TiN, Pt"),
        ("intan", "diameter_um = 30", "", "either electrodes.diameter_um or"),
        ("intan", '"A-001", ', "", "has 63 names"),
        ("intan", '"A-001"', '"a-000"', "'A-000' twice"),
        ("intan", "format_version = 1", "format_version = 2", "upgrade bioloop"),
        ("stimjim", "[9, 12]", "[9, 4]", r"holds 4; .*reserved"),
        ("stimjim", "[9, 12]", "[9, 9]", "9 twice"),
        ("stimjim", "[1, 2]", "[0, 1]", "sync_lines holds 0"),
        ("stimjim", "current_offsets = [11, 8]", "", "current_offsets is missing"),
        ("stimjim", "[open_ephys]", "[openephys]", "did you mean open_ephys.port"),
    ],
)
def test_a_slip_is_named(tmp_path, name, right, wrong, message):
    assert right in EXAMPLES[name]
    with pytest.raises(InputError, match=message):
        read(tmp_path, EXAMPLES[name].replace(right, wrong))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*RIG\.TOML"):
        bioloop.open_array(str(tmp_path / "RIG.TOML"))


def test_the_emulator_never_replaces_a_real_rig_file(tmp_path):
    (path := tmp_path / "rig.toml").write_text(EXAMPLES["intan"])
    with pytest.raises(InputError, match="was not written by an emulator"):
        emulate("intan", path, "mature", 0, None, lambda: None, lambda: True)
    assert path.read_text() == EXAMPLES["intan"]
