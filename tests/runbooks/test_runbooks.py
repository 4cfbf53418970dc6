"""Follows each runbook: its commands are taken from the page, and run by bash on a simulated dish.

A page may put one of these on the line before a block:

    <!-- not run: REASON -->
    <!-- runs on, once it prints: TEXT -->

In a paragraph that follows a block and starts with "Expect", each `quoted text` of the first
sentence must be in that block's output.
"""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from importlib.util import find_spec

import pytest
from support import ROOT, require
from warm_cli import warm_cli

PAGES = sorted(page.stem for page in (ROOT / "runbooks").glob("*.md"))
# A page that needs what another leaves is followed after it.
WEEK = ("new-culture", "daily-check", "pong", "controls-and-export")
CALIBRATE = 'bioloop calibrate --array "$ARRAY" --culture "$CULTURE"'
CRASH = """SIGNAL_AT="SIGKILL pong 100" bioloop run pong --array "$ARRAY" --culture "$CULTURE" \
--frozen --out "$TODAY/pong" || test $? = 137"""
BEFOREHAND = {"doom": [CALIBRATE], "recovery": [CALIBRATE, CRASH]}
# The only changes to what a page says: virtual time, and less of it. The last of an option counts.
HURRY = """
bioloop() {
    local brief=(--set pretrain.steps=32 --set pretrain.games=16)
    [[ "$*" =~ dishbrain|--resume ]] && brief=()
    case $1 in
        run) [ -n "${RUNS_ON:-}" ] || set -- "$@" --fast --minutes 0.3 "${brief[@]}" ;;
        controls) set -- "$@" --fast --minutes 1.1 --block-s 2 ;;
        check | calibrate) set -- "$@" --fast ;;
    esac
    command bioloop "$@"
}
"""
BLOCK = re.compile(
    r"^(?: *<!-- (?P<mark>[^\n]*) -->\n)? *```(?P<language>\w*)\n(?P<text>.*?)^ *```\n", re.M | re.S
)


@dataclass
class Block:
    page: str
    language: str
    text: str
    mark: str
    expected: list[str]

    def marked(self, prefix):
        return self.mark.removeprefix(prefix).strip() if self.mark.startswith(prefix) else None

    @property
    def runs(self):
        return self.language == "sh" and not self.marked("not run:")


def blocks_of(page):
    text = (ROOT / "runbooks" / f"{page}.md").read_text()
    found = list(BLOCK.finditer(text))
    ends = [match.start() for match in found[1:]] + [len(text)]
    for match, end in zip(found, ends, strict=False):
        sentences = re.findall(r"^ *Expect\b((?:`[^`]*`|[^.`|])*)", text[match.end() : end], re.M)
        expected = re.findall(r"`([^`]*)`", " ".join(sentences))
        yield Block(page, match["language"], match["text"], match["mark"] or "", expected)


def as_script(number, block):
    log = f"logs/{number}"
    if awaited := block.marked("runs on, once it prints:"):
        return (
            f"touch {log}; {{ RUNS_ON=1\n{block.text}}} >{log} 2>&1 &\n"
            f"until grep -qF {shlex.quote(awaited)} {log}; do kill -0 $!; sleep 0.2; done\n"
        )
    return f"{{\n{block.text}\n}} >{log} 2>&1\n"


def shorten_plan(path):
    brief = 'minutes = 0.3\n\n[[step]]\ndo = "rest"'
    text = re.sub(r"minutes = \d+", "minutes = 0.3", path.read_text())
    text = text.replace(brief, f"pretrain = {{ steps = 32, games = 16 }}\n{brief}")
    path.write_text(text.replace('do = "controls"', 'do = "controls"\nminutes = 0'))


def bash(script, folder):
    """With its own home, so that `~` and `bioloop stop` reach nothing outside the test."""
    environment = {key: value for key, value in os.environ.items() if key != "BIOLOOP_HOME"}
    environment |= {"HOME": str(folder), "PATH": f"{warm_cli()}:{os.environ['PATH']}"}
    return subprocess.run(
        ["bash", "-ec", script],
        cwd=folder,
        env=environment | {"COLUMNS": "200"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=900,
    )


ROUTES = [WEEK] + [
    (page,)
    for page in PAGES
    if page not in (*WEEK, "README") and any(block.runs for block in blocks_of(page))
]


@pytest.mark.parametrize("pages", ROUTES, ids="+".join)
def test_a_page_works_as_written(pages, tmp_path):
    require("doom" not in pages or find_spec("vizdoom"), "needs the doom extra")
    shutil.copytree(ROOT / "runbooks", tmp_path / "runbooks")
    shorten_plan(tmp_path / "runbooks/day.toml")
    (tmp_path / "logs").mkdir()
    blocks = [
        *blocks_of("README"),
        *(Block("beforehand", "sh", text, "", []) for text in BEFOREHAND.get(pages[0], ())),
        *(block for page in pages for block in blocks_of(page) if block.runs),
    ]
    leaving = "trap 'test -z \"$(jobs -r)\" || bioloop stop; wait' EXIT\n"
    script = HURRY + leaving + "".join(as_script(*each) for each in enumerate(blocks))
    finished = bash(script, tmp_path)

    logs = [log.read_text() for log in sorted(tmp_path.glob("logs/*"), key=lambda p: int(p.name))]
    last = blocks[len(logs) - 1]
    assert finished.returncode == 0, f"{last.page}:\n{last.text}\n{logs[-1]}{finished.stderr}"
    for block, log in zip(blocks, logs, strict=True):
        assert "Traceback" not in log, log
        for text in block.expected:
            whole = rf"(?<![\w,]){re.escape(' '.join(text.split()))}"
            assert re.search(whole, " ".join(log.split())), f"{block.page}: no {text!r} in\n{log}"


@pytest.mark.parametrize("page", PAGES)
def test_no_block_goes_unrun_without_a_reason(page):
    blocks = list(blocks_of(page))
    assert 2 * len(blocks) == (ROOT / "runbooks" / f"{page}.md").read_text().count("```")
    for block in blocks:
        assert block.language in ("sh", "toml", "text"), f"name its language:\n{block.text}"
        assert block.language == "sh" or not re.search(r"^ *bioloop ", block.text, re.M), block.text
        reason, awaited = block.marked("not run:"), block.marked("runs on, once it prints:")
        assert not block.mark or awaited or len((reason or "").split()) >= 3, block.mark


def test_the_index_lists_every_page():
    index = (ROOT / "runbooks/README.md").read_text()
    assert [page for page in PAGES if f"({page}.md" not in index] == ["README"]


def test_the_commands_that_are_not_run_have_real_names_and_options(tmp_path):
    """An unknown command or option is refused even with --help, which does nothing else."""
    unrun = [block for page in PAGES for block in blocks_of(page) if not block.runs]
    lines = [line for block in unrun for line in block.text.replace("\\\n", " ").splitlines()]
    typed = [shlex.split(line, comments=True) for line in lines if line.strip()[:8] == "bioloop "]
    assert typed
    script = "\n".join(shlex.join([*words, "--help"]) for words in typed)
    finished = bash(script, tmp_path)
    assert finished.returncode == 0, finished.stderr
    assert bash("bioloop day plan.toml --previw --help", tmp_path).returncode == 2
