"""The record of a session or calibration: written beside the loop, and readable after a crash."""
