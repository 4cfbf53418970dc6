"""Activity measures for simulated and real spikes, and readers of recordings."""
