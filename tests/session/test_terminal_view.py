"""The terminal view, on a real pseudo-terminal."""

import io
import os
import pty
import select
import subprocess
import sys

from bioloop.cli.output import ask

STUCK = """
from bioloop.cli.viewer import TerminalView
with TerminalView() as view:
    view.preparing("Fitting", 0)
    input()
"""


def test_a_stage_that_reports_nothing_is_still_seen_to_go_on():
    ours, theirs = pty.openpty()
    environment, shown = os.environ | {"TERM": "xterm"}, b""
    command = [sys.executable, "-c", STUCK]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=theirs, env=environment) as child:
        while shown.count(b"Fitting") < 3 and select.select([ours], [], [], 60)[0]:
            shown += os.read(ours, 4096)
        child.communicate(b"\n")
    os.close(ours)
    os.close(theirs)
    assert len({frame for frame in shown.split(b"\r") if b"Fitting" in frame}) >= 3


def test_the_view_keeps_still_while_a_question_is_open():
    ours, theirs = pty.openpty()
    script = STUCK.replace("    input()", '    input()\n    assert view.ask("Stimulate?")')
    command, environment = [sys.executable, "-c", script], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdin=theirs, stderr=theirs, env=environment) as child:
        for awaited, typed in ((b"Fitting", b"\n"), (b"Stimulate? [y/N] ", b"")):
            shown = b""
            while awaited not in shown and select.select([ours], [], [], 60)[0]:
                shown += os.read(ours, 4096)
            os.write(ours, typed)
        drawn_over = select.select([ours], [], [], 0.6)[0]
        os.write(ours, b"y\n")
    os.close(ours)
    os.close(theirs)
    assert shown.endswith(awaited) and not drawn_over and child.returncode == 0


def test_a_question_left_with_ctrl_d_is_declined_and_its_line_ended(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    assert not ask("Stimulate?")
    assert capsys.readouterr().err == "Stimulate? [y/N] \n"
