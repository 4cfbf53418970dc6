"""DOOM, through ViZDoom. The engine runs in a process of its own."""
