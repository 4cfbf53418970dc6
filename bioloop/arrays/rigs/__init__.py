"""Rigs that a file describes: a spike source and a stimulator, with pulses timed by the host."""
