"""The wire format between a host and a device, and the two links that carry it."""
