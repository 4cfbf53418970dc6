"""Who is learning? Control blocks and probes on a culture, and the answers that they give."""
