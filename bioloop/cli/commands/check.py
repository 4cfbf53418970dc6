import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bioloop.cli.output import JsonOption, ask, console, finish
from bioloop.errors import InputError
from bioloop.running import Stoppable, StopRequest

if TYPE_CHECKING:
    from rich.console import Console

    from bioloop.rig.array import Array

MAX_SECONDS = 600


def command(
    array: Annotated[str, typer.Option(metavar="SPEC", help="The array to check.")],
    seconds: Annotated[float, typer.Option(help="How long to listen, or to pulse.")] = 5.0,
    fast: Annotated[bool, typer.Option("--fast", help="For an array in virtual time.")] = False,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="driver.KEY=VALUE", help="A setting of the driver."),
    ] = None,
    dummy_load: Annotated[
        int | None,
        typer.Option(
            metavar="ELECTRODE",
            help="Say that NO cells are connected, and pulse a resistor in this electrode's place.",
        ),
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Pulse a live array's dummy load unasked.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Measure an array and its link, without stimulating; or pulse a dummy load."""
    from bioloop.device.checkup import Checkup
    from bioloop.device.serving import group_settings
    from bioloop.loop.pacer import default_lead_us
    from bioloop.session.arrays import open_array

    if not 0.1 <= seconds <= MAX_SECONDS:
        raise InputError(f"--seconds is {seconds:g}; allowed: 0.1 to {MAX_SECONDS}")
    options = group_settings(settings or (), ["driver"])["driver"]
    with (
        console().status("Opening the array") as status,
        open_array(array, fast=fast, options=options) as opened,
    ):
        if dummy_load is not None:
            status.stop()
            if not (opened.info.simulated or yes):
                _confirm_no_cells(opened.info.name)
            with StopRequest() as stop, Stoppable():
                return _pulse(opened, dummy_load, seconds, stop, as_json)
        checkup = Checkup(opened, default_lead_us)
        status.update(f"Listening for {seconds:g} s")
        result = checkup.identity() | {"noise": checkup.noise(seconds)}
        # The spinner's thread would disturb the timing.
        status.stop()
        console().print("Timing the round trip and tick rates")
        result |= {"round_trip_us": checkup.round_trip_us()} | checkup.tick_rates()
    return finish(result, as_json, lambda out: _show(result, out))


def _confirm_no_cells(name: str) -> None:
    question = f"These pulses enter no record or dose ledger. Are all cells off array {name}?"
    if not (sys.stdin.isatty() and ask(question)):
        raise InputError(f"array {name} is live; confirm with --yes that no cells are on it")


def _pulse(
    array: "Array", electrode: int, seconds: float, stop: StopRequest, as_json: bool
) -> None:
    from bioloop.device.bench_pulses import PERIOD_US, bench_pulse, send_bench_pulses

    pulse = bench_pulse(array, electrode)
    console().print(
        f"Pulsing electrode {electrode} at {1e6 / PERIOD_US:g} Hz for {seconds:g} s. "
        f"Across 100 kΩ, expect {100 * pulse.first_ua:g} mV for {pulse.first_us} µs, then "
        f"+{100 * pulse.second_ua:g} mV for {pulse.second_us} µs.",
        soft_wrap=True,
    )
    result = send_bench_pulses(array, pulse, seconds, stop.requested)
    tally = "{confirmed} pulses confirmed, {only_sent} only sent, {late} late".format(**result)
    finish(result, as_json, lambda out: out.print("\n".join([tally, *result["notices"]])))


def _show(result: dict[str, Any], out: "Console") -> None:
    from rich.table import Table

    def listed(numbers: list[int]) -> str:
        return ", ".join(map(str, numbers)) or "none"

    noise, trip, steps = result["noise"], result["round_trip_us"], result["capabilities"]
    contact = f"{result['area_um2']} µm² of {result['material']}"
    rate = f"{result['max_tick_hz']} Hz, before the game's and the policy's own time"
    if result["max_tick_hz"] is None:
        rate = "not measured in virtual time" if result["virtual_time"] else "NONE holds"
    rows = {
        "Array": f"{result['array']} ({'simulated' if result['simulated'] else 'LIVE'})",
        "Electrodes": f"{result['electrodes']} in layout {result['layout']}; "
        f"reserved: {listed(result['reserved'])}",
        "Contacts": result["cannot_stimulate"] or contact,
        "Rounding": f"{steps['current_step_ua']:g} µA; phases {steps['phase_step_us']} µs; "
        f"times {steps['time_step_us']} µs",
        **_rig_rows(steps, result["measured"]),
        "Limits": "\n".join(f"{name} {value:g}" for name, value in result["limits"].items()),
        "Round trip": f"median {trip['median']:.0f} µs, p99 {trip['p99']:.0f}, "
        f"worst {trip['max']:.0f}",
        "At rest": f"median {noise['median_rate_hz']:g} spikes/s per electrode over "
        f"{noise['seconds']:g} s; lost windows: {noise['lost_windows']}",
        "Very active or noisy": listed(noise["noisy_electrodes"]),
        "No spike heard": listed(noise["silent_electrodes"]),
        "Highest tick rate": rate,
    }
    for trial in result["tick_trials"]:
        outcome = trial.get("refused") or f"{trial['late_ticks']} of {trial['ticks']} ticks late"
        rows[f"  {trial['tick_hz']} Hz"] = outcome
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    for row in rows.items():
        table.add_row(*row)
    out.print(table)


def _rig_rows(declared: dict[str, Any], measured: dict[str, int]) -> dict[str, str]:
    rows = {}
    if declared["sites"]:
        sites = " and ".join(map(str, declared["sites"]))
        rows["Stimulates"] = f"electrodes {sites}, from {declared['min_current_ua']:g} µA"
    if declared["armed_sites"]:
        rows["Stimulates"] = f"{declared['armed_sites']} electrodes at a time, at fixed amplitudes"
    for label, key in (("Pulse timing", "timing_us"), ("Spike latency", "latency_us")):
        if declared[key]:
            found = f"measured {measured[key] / 1000:.1f} ms; " if measured else ""
            rows[label] = f"{found}{declared[key] / 1000:g} ms allowed for"
    return rows
