"""Pong after Neuwirth and Riley: one engine for the closed loop and for batches."""
