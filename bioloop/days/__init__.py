"""A day on one culture, from one plan file."""
