"""Electrodes, pulses, spikes, clocks and the safety gate. Needs only numpy."""
