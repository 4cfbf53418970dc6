"""Stand-ins for rigs, written from the vendors' sources. They share no code with the drivers."""
