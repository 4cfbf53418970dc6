"""Stimulation that tells the culture how play went."""
