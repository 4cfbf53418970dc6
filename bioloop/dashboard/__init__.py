"""The live page: a server beside the loop, and the console and exhibit that it shows."""
