"""Short plans."""

CALIBRATE = 'do = "calibrate"\ncalibration = { baseline_s = 10, search_s = 20, twin_probes_s = 20 }'


def play(minutes, more=""):
    """With no pretraining, learner or drift check, which would take most of a test's time."""
    brief = 'frozen = true\npretrain.method = "off"\n'
    checks = "" if "drift_check" in more else "drift_check = false\n"
    return f'do = "play"\nminutes = {minutes}\n{brief}{checks}{more}'


def rest(minutes):
    return f'do = "rest"\nminutes = {minutes}'


def write_plan(folder, *steps, array="rig", culture="A", top=""):
    path = folder / "plan.toml"
    head = f'array = "{array}"\n' + f'culture = "{culture}"\n' * bool(culture)
    path.write_text(head + top + "".join(f"\n[[step]]\n{step}\n" for step in steps))
    return path
