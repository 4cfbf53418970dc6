"""The agent's options in words, and where it speaks, for both of its command lines."""

import sys

DEFAULT_LISTEN = "tcp://127.0.0.1:7410"
HELP = {
    "array": "The array to serve: cl1, sim:KIND[:SEED], or another driver's SPEC.",
    "listen": "tcp://HOST:PORT, serial:PORT, pty, or udp://127.0.0.1:PORT for doom-neuron.",
    "fast": "Run a simulated culture in virtual time. Hosts must then give --fast too.",
    "set": "driver.KEY=VALUE, or limits.KEY=VALUE to lower a limit. May be repeated.",
    "keys": "The agent's key file from `bioloop keys`. Needed off loopback.",
    "baud": "The serial line's speed, 2000000 by default.",
    "culture": "Whose dose ledger to keep, on a rig where dishes are swapped.",
    "out": "The folder for pulse logs.",
    "yes": "Let doom-neuron's trainer stimulate a live array. Needs --culture too.",
    "json": "Print one JSON object at the end; all else goes to standard error.",
}


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
