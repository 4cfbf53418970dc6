"""The envelope of every message. firmware_protocol/README.md is the specification."""

import struct
from enum import IntEnum
from typing import NamedTuple
from zlib import crc32

MAGIC = b"BL"
VERSION = 1
MAX_FRAME_BYTES = 1 << 20

_HEADER = struct.Struct("<2sBBIQ")
_CRC = struct.Struct("<I")
_BODY = slice(_HEADER.size, -_CRC.size)
ENVELOPE_BYTES = _HEADER.size + _CRC.size
# The CRC-32 of any bytes followed by their own CRC-32, low byte first.
_RESIDUE = 0x2144DF1C


class Kind(IntEnum):
    HELLO = 0x01
    COMMAND = 0x02
    STOP = 0x03
    REST = 0x04
    BIN = 0x05
    HEARTBEAT = 0x06
    BYE = 0x07
    ARM = 0x08
    WELCOME = 0x81
    REPORT = 0x82
    ERROR = 0x83


class BadFrame(ValueError):
    """Bytes that are not a valid message. They are counted and never acted on."""


class OtherVersion(BadFrame):
    """An intact frame of another protocol version."""


class Frame(NamedTuple):
    kind: int
    token: int
    """Names one connection. The device picks it, so no frame of an earlier one is valid."""
    number: int
    """Rises with each request, and is repeated in the answer."""
    body: bytes = b""


def pack_frame(kind: int, token: int, number: int, body: bytes = b"") -> bytes:
    data = _HEADER.pack(MAGIC, VERSION, kind, token, number) + body
    return data + _CRC.pack(crc32(data))


def unpack_frame(data: bytes) -> Frame:
    if not ENVELOPE_BYTES <= len(data) <= MAX_FRAME_BYTES:
        raise BadFrame(f"a frame of {len(data)} bytes")
    magic, version, kind, token, number = _HEADER.unpack_from(data, 0)
    if magic != MAGIC or crc32(data) != _RESIDUE:
        raise BadFrame("wrong marker or checksum")
    if version != VERSION:
        raise OtherVersion(f"protocol version {version} met version {VERSION}")
    return tuple.__new__(Frame, (kind, token, number, data[_BODY]))
