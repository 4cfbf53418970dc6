"""The agent that runs beside an array. It needs only numpy, msgpack and pyzmq."""
