"""The tick loop, and what stands between it and the array."""
