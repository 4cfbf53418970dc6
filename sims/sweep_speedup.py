"""One sweep on one worker and on two, on local cores or a Dask cluster. Needs a quiet machine."""

import argparse
import json
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

from bioloop.studies.sweep import sweep


def local_cluster(workers):
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )


def timed(file, workers, on_dask):
    """The time includes starting each run's process, but not starting the cluster."""
    with local_cluster(workers) if on_dask else nullcontext() as cluster:
        where = {"cluster": cluster.scheduler_address} if on_dask else {"workers": workers}
        began_s = time.monotonic()
        done = sweep(file, out=file.with_name(f"{workers}-{on_dask}"), **where)
        wall_s = time.monotonic() - began_s
    if done.failures:
        raise SystemExit(f"runs failed: {done.failures}")
    return wall_s, [row | {"directory": None} for row in done.summary()["sessions"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cultures", type=int, default=10)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--dask", action="store_true", help="Use a local Dask cluster.")
    parser.add_argument("--out", type=Path, default=Path("out/sweep_speedup.json"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "speedup.toml")
        file.write_text(
            f"cultures = {arguments.cultures}\n"
            f"[settings]\nminutes = {arguments.minutes}\nfrozen = true\n"
        )
        (one_s, one), (two_s, two) = (timed(file, count, arguments.dask) for count in (1, 2))
    result = {"one_worker_s": one_s, "two_workers_s": two_s, "speedup": one_s / two_s}
    result |= {"same_results": one == two, "dask": arguments.dask, "runs": len(one)}
    print(json.dumps(result, indent=1))
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    arguments.out.write_text(json.dumps(result, indent=1))


# Dask's workers import this file.
if __name__ == "__main__":
    main()
