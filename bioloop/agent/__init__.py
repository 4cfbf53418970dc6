"""Trains the pixel agent of Neuwirth and Riley, and plays matches between any two players."""
