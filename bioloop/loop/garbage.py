"""Keeps Python's full collections out of the ticks, without losing them altogether."""

import gc
import time

# A collection takes about 0.2 s, so this holds its cost to 2%.
COLLECT_EVERY_CPU_S = 10
_collected_at_s = 0.0


def set_aside() -> None:
    """Until `gc.unfreeze`, no collection looks at the objects that exist now.

    Freezing also restarts Python's own count towards a full collection. With one session after
    another none would ever come, and what each left in cycles would stay.
    """
    global _collected_at_s
    if time.process_time() - _collected_at_s >= COLLECT_EVERY_CPU_S:
        gc.collect()
        _collected_at_s = time.process_time()
    gc.freeze()
