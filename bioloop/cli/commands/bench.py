"""bioloop bench"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from bioloop.cli.output import JsonOption, finish

if TYPE_CHECKING:
    from rich.console import Console


def command(
    seconds: Annotated[
        float, typer.Option(min=1, max=600, help="Of each real-time session; the rest scales too.")
    ] = 20,
    as_json: JsonOption = False,
) -> None:
    """Time the policy and the loop on this machine, with a simulated culture.

    Takes about three minutes. Close other programs first.
    """
    import os
    import platform

    from bioloop.cli.viewer import TerminalView
    from bioloop.loop.priority import going_first

    host = {"platform": platform.platform(), "cores": os.cpu_count(), "load": os.getloadavg()[0]}
    with going_first() as allowed:
        host["real_time_priority"] = allowed
    result: dict[str, Any] = {"host": host, "simulated": True, "policy_step": [], "loop": []}
    # Drawn by another process, as in a session: a thread would disturb the timings.
    with TerminalView() as view:
        view.preparing("Loading the networks", 0)
        from bioloop.studies import bench_loop, bench_policy

        parts = len(bench_policy.CHANNELS) + len(bench_loop.CASES) + 1
        shares = (number / parts for number in range(parts))
        for channels in bench_policy.CHANNELS:
            view.preparing(f"Policy step, {_network(channels)}", next(shares))
            result["policy_step"].append(bench_policy.policy_step(channels, seconds / 8))
        for case in bench_loop.CASES:
            view.preparing(f"Loop, {case}", next(shares))
            result["loop"].append(bench_loop.lateness(case, seconds))
        view.preparing("Watching memory", next(shares))
        result["memory"] = bench_loop.memory(10 * bench_loop.USUAL_MINUTES * seconds / 20)
    finish(result, as_json, lambda shown: _show(result, shown))


def _network(channels: float) -> str:
    return f"{channels}-channel CNN" if channels else "no CNN"


def _show(result: dict[str, Any], shown: "Console") -> None:
    from rich.table import Table

    host, memory = result["host"], result["memory"]
    shown.print(f"{host['platform']}, {host['cores']} cores, load {host['load']:.1f} at the start")
    shown.print(f"Real-time priority: {'yes' if host['real_time_priority'] else 'not allowed'}")
    steps = Table("Policy step", "Median µs", "p99 µs", "Eager torch µs", "Faster", box=None)
    for step in result["policy_step"]:
        times = (f"{step[key]:.0f}" for key in ("median_us", "p99_us", "eager_median_us"))
        steps.add_row(_network(step["channels"]), *times, f"{step['speedup']:.1f}x")
    loops = Table("Loop", "Ticks", "Late", "Bare loop late", "Hand-overs", "Learner busy", box=None)
    stages = Table("Median / p99 / max µs", *(loop["case"] for loop in result["loop"]), box=None)
    for loop in result["loop"]:
        counts = (
            str(loop[key]) for key in ("ticks", "late_ticks", "bare_late_ticks", "hand_overs")
        )
        loops.add_row(loop["case"], *counts, f"{loop['learner_busy']:.0%}")
    for stage in result["loop"][0]["timing"]:
        figures = (loop["timing"][stage].values() for loop in result["loop"])
        stages.add_row(stage, *(" / ".join(f"{us:.0f}" for us in three) for three in figures))
    for table in (steps, loops, stages):
        shown.print()
        shown.print(table)
    shown.print(
        f"\nMemory in MB, by tenths of {memory['minutes']:g} simulated minutes at "
        f"{memory['times_real_time']:.0f}x real time: "
        + " ".join(f"{megabytes:.0f}" for megabytes in memory["peak_mb"])
    )
