"""An array's geometry from a probeinterface file."""

from pathlib import Path

from bioloop.rig.geometry import Geometry


def read_probe(path: Path) -> Geometry:
    import probeinterface

    probe = probeinterface.read_probeinterface(path).probes[0]
    return Geometry(path.stem, tuple(map(tuple, probe.contact_positions.tolist())))
