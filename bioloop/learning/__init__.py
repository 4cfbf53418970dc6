"""PPO, and the process that runs it beside the loop."""
