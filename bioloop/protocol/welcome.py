"""The handshake's answer: who the device is, what it allows and how it rounds."""

import math
from dataclasses import asdict, fields
from typing import Any, TypeVar

import msgpack

from bioloop.protocol.frames import BadFrame
from bioloop.protocol.messages import printable
from bioloop.rig.driver import ArrayInfo, Capabilities
from bioloop.rig.geometry import Geometry
from bioloop.rig.limits import MAX_LEASE_US, Limits

MAX_WELCOME_BYTES = 65_536
MAX_SPANS = 1_000
OPTIONAL = ("latency_us", "timing_us", "min_current_ua", "sites", "armed_sites")
"""Capabilities that a device need not mention."""

T = TypeVar("T")


def pack_welcome(info: ArrayInfo) -> bytes:
    described = asdict(info)
    for key in OPTIONAL:
        if not described["capabilities"][key]:
            del described["capabilities"][key]
    if info.session_began_us is None:
        del described["session_began_us"], described["session_nc"]
    if info.stimulated_us is None:
        del described["stimulated_us"]
    elif excess := info.stimulated_us[:-MAX_SPANS]:
        # Joined into one, they count as much, and leave the 24 hours no sooner.
        length_us, end_us = sum(end - start for start, end in excess), excess[-1][1]
        described["stimulated_us"] = [
            (end_us - length_us, end_us),
            *info.stimulated_us[-MAX_SPANS:],
        ]
    return bytes(msgpack.packb(described))


def unpack_welcome(body: bytes) -> ArrayInfo:
    """Unknown keys are skipped, so that later devices can say more."""
    if len(body) > MAX_WELCOME_BYTES:
        raise BadFrame(f"a handshake of {len(body)} bytes")
    try:
        described = msgpack.unpackb(body)
        geometry, began_us = _geometry(described["geometry"]), described.get("session_began_us")
        return ArrayInfo(
            printable(_typed(described["name"], str)),
            geometry,
            _typed(described["simulated"], bool),
            _typed(described["virtual_time"], bool),
            _capabilities(described["capabilities"], geometry),
            _limits(described["limits"]),
            None if began_us is None else _typed(began_us, int),
            _number(described.get("session_nc", 0)),
            _spans(described.get("stimulated_us")),
        )
    except (ValueError, TypeError, LookupError) as error:
        raise BadFrame(f"the handshake is malformed ({error!r:.200})") from None


def _typed(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def _number(value: object) -> float:
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise TypeError("expected a finite number")
    return float(value)


def _spans(listed: object) -> tuple[tuple[int, int], ...] | None:
    if listed is None:
        return None
    spans = tuple((_typed(start, int), _typed(end, int)) for start, end in _typed(listed, list))
    if any(start > end for start, end in spans):
        raise ValueError("a span ends before it starts")
    return spans


def _geometry(described: dict[str, Any]) -> Geometry:
    area_um2, material = described["area_um2"], described["material"]
    return Geometry(
        printable(_typed(described["name"], str)),
        tuple((_number(x), _number(y)) for x, y in described["positions_um"]),
        tuple(_typed(electrode, int) for electrode in described["reserved"]),
        None if area_um2 is None else _number(area_um2),
        None if material is None else printable(_typed(material, str)),
    )


def _capabilities(described: dict[str, Any], geometry: Geometry) -> Capabilities:
    step_ua = _number(described["current_step_ua"])
    steps_us = [_typed(described[key], int) for key in ("phase_step_us", "time_step_us")]
    waits_us = [_typed(described[key], int) for key in ("min_lead_us", "update_cost_us")]
    waits_us += [_typed(described.get(key, 0), int) for key in ("latency_us", "timing_us")]
    in_range = all(0 <= time_us <= MAX_LEASE_US for time_us in steps_us + waits_us)
    if not (step_ua >= 0.001 and all(steps_us) and in_range):
        raise ValueError("a rounding step, lead or update cost is out of range")
    weakest_ua = _number(described.get("min_current_ua", 0))
    sites = tuple(_typed(site, int) for site in _typed(described.get("sites", []), list))
    armed = _typed(described.get("armed_sites", 0), int)
    if armed < 0 or weakest_ua < 0 or len(set(sites) & set(geometry.usable)) < len(sites):
        raise ValueError("a site, their number or the weakest current is out of range")
    (phase_us, time_us), (lead_us, cost_us, latency_us, timing_us) = steps_us, waits_us
    times_us = phase_us, time_us, lead_us, cost_us, latency_us, timing_us
    return Capabilities(step_ua, *times_us, weakest_ua, sites, armed)


def _limits(described: dict[str, Any]) -> Limits:
    """A device that allows more than bioloop does is held to bioloop's ceilings."""
    ceilings = {limit.name: getattr(Limits, limit.name) for limit in fields(Limits)}
    return Limits(**{key: min(_number(described[key]), top) for key, top in ceilings.items()})
