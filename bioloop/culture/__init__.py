"""A simulated culture: a spiking network on an electrode array, fitted to real recordings."""
