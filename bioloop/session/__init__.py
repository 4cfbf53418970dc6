"""Presets, session files and the wiring of one run."""
