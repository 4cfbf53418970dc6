"""CURVE keys: a pair of files, each with one side's secret and the other side's public key."""

import json
import os
from pathlib import Path
from typing import Literal, NamedTuple

import zmq

from bioloop.errors import InputError
from bioloop.storage import home, require_version

VERSION = 1
MAX_FILE_BYTES = 4096

Role = Literal["agent", "host"]


class Keys(NamedTuple):
    public: bytes
    secret: bytes
    peer_public: bytes


def default_folder() -> Path:
    return home() / "keys"


def key_file(folder: Path, role: Role) -> Path:
    return folder / f"{role}-keys.json"


def create_keys(folder: Path) -> dict[Role, Path]:
    """Write both files, readable by their owner alone. Existing keys are never replaced."""
    paths: dict[Role, Path] = {"agent": key_file(folder, "agent"), "host": key_file(folder, "host")}
    if existing := [path for path in paths.values() if path.exists()]:
        raise InputError(f"{existing[0]} exists; delete the old pair, or name another folder")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise InputError(f"{folder} is not a folder") from None
    pairs = [zmq.curve_keypair(), zmq.curve_keypair()]
    for (role, path), (_, secret), (peer, _) in zip(paths.items(), pairs, pairs[::-1], strict=True):
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            keys = {"secret": secret.decode(), "peer_public": peer.decode()}
            json.dump({"version": VERSION, "role": role, **keys}, file, indent=2)
    return paths


def load_keys(path: Path, role: Role) -> Keys:
    try:
        with path.expanduser().open("rb") as file:
            stored = json.loads(file.read(MAX_FILE_BYTES))
        version, found_role = stored["version"], stored["role"]
        secret, peer_public = stored["secret"].encode(), stored["peer_public"].encode()
        keys = Keys(zmq.curve_public(secret), secret, peer_public)
        zmq.curve_public(peer_public)  # Refuses what is not a key.
    except OSError as error:
        raise InputError(f"cannot read the key file {path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, zmq.ZMQError):
        raise InputError(f"{path} is not a key file made by `bioloop keys`") from None
    require_version(version, VERSION, path)
    if found_role != role:
        raise InputError(f"{path} is the other side's key file; use {role}-keys.json here")
    return keys
