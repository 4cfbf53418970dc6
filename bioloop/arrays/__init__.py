"""One file per driver, and the registry that opens one from its SPEC."""
