# For GitHub Actions: copy this to .github/workflows/ in the repository that holds your session
# files, and rehearse.py to its top folder. Any other CI needs only the two `run` lines.
name: Rehearse the session files
on: [push, pull_request]

jobs:
  rehearse:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # With bioloop as a submodule, CI tests the very release that the rig runs.
      - run: pip install --constraint bioloop/constraints.txt ./bioloop
      - run: python3 rehearse.py sessions/*.toml
