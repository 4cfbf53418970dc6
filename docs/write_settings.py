"""Prints the settings reference: python docs/write_settings.py > docs/settings.md"""

import json

from bioloop.settings import Settings, allowed, leaves

# Only here, and before the classes exist: finding docstrings would cost each command 0.3 s.
Settings.model_config["use_attribute_docstrings"] = True

from bioloop.culture.settings import CultureSettings  # noqa: E402
from bioloop.session.request import PRESETS, preset_names  # noqa: E402
from bioloop.session.settings import SessionSettings  # noqa: E402

fields = leaves(SessionSettings.model_json_schema())
fields |= leaves(CultureSettings.model_json_schema(), prefix="driver.")
NOTES = {
    "limits": "Each can only be lowered. [Safety](safety.md) explains them.",
    "stimulation": "Each, if given, replaces what calibration chose.",
    "calibration": "For `bioloop calibrate`, and a session whose dish calibrates itself.",
    "driver": "These are the simulator's. Other drivers list theirs on their own pages.",
}

print("# Settings\n")
print("Any of these goes in a session file, or after `--set` as `TABLE.KEY=VALUE`. A preset")
print(
    "changes some defaults; the presets are at the end. `docs/write_settings.py` writes this page."
)
tables = {}
for key in fields:
    tables.setdefault(key.rpartition(".")[0], []).append(key)
for table, keys in tables.items():
    print(f"\n## `[{table}]`\n" if table else "\n## Top level\n")
    if table in NOTES:
        print(f"{NOTES[table]}\n")
    print("| Key | Default | Allowed | Meaning |\n|---|---|---|---|")
    for key in keys:
        field = fields[key]
        default = "" if field.get("default") is None else f"`{json.dumps(field['default'])}`"
        meaning = " ".join(field.get("description", "").split())
        print(f"| `{key.rpartition('.')[2]}` | {default} | {allowed(field)} | {meaning} |")
for name in preset_names():
    print(f"\n## The `{name}` preset\n\n```toml\n{(PRESETS / f'{name}.toml').read_text()}```")
