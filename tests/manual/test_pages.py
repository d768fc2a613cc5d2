"""Static checks of the documentation: its commands parse, its studies load, and its links resolve."""

import re
import shlex
from importlib.metadata import entry_points
from pathlib import Path

import pytest
import typer
from pages import PAGES, ROOT, SKIPPED_PREFIXES
from shell_session import SMALL_OVERRIDES, STUDY_COMMANDS

from eigentwin import load_study
from eigentwin.cli import app
from eigentwin.cli.common import load_study_with_overrides

COMMANDS = typer.main.get_command(app).commands
BUILT_IN_STUDIES = entry_points(group="eigentwin.studies").names


def list_anchors(path):
    headings = re.findall(r"^#+ (.+)", path.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_documented_command_parses_and_its_built_in_study_loads():
    lines = [line for page in PAGES.values() for line in page.commands if line.startswith("eigentwin ")]
    loaded_count = 0
    for line in lines:
        _, command, *arguments = shlex.split(line)
        parameters = COMMANDS[command].make_context(command, arguments).params
        overrides = list(parameters.get("overrides") or ())
        needs_user_file = any(".file=" in override for override in overrides)
        if parameters.get("study") in BUILT_IN_STUDIES and not needs_user_file:
            assert load_study_with_overrides(parameters["study"], overrides).rows > 0, line
            loaded_count += 1
    assert loaded_count > 5


def test_inline_commands_exist_and_have_their_options():
    for page in PAGES.values():
        for line in page.inline_commands:
            _, command, *arguments = line.split()
            options = set()
            for parameter in COMMANDS[command].params:
                options.update(parameter.opts, parameter.secondary_opts)
            assert {argument for argument in arguments if argument.startswith("--")} <= options, line


def test_every_skipped_prefix_matches_a_snippet():
    for name, prefixes in SKIPPED_PREFIXES.items():
        snippets = [*PAGES[name].commands, *PAGES[name].get_blocks("python")]
        for prefix in prefixes:
            assert any(snippet.startswith(prefix) for snippet in snippets), f"{name}: {prefix}"


def test_every_study_that_is_run_has_small_overrides():
    for page in PAGES.values():
        for line in page.filter_runnable(page.commands):
            program, command, *arguments = shlex.split(line)
            if program == "eigentwin" and command in STUDY_COMMANDS:
                assert Path(arguments[0]).stem in SMALL_OVERRIDES, line


@pytest.mark.parametrize("study", sorted(BUILT_IN_STUDIES & SMALL_OVERRIDES.keys()))
def test_small_overrides_are_valid_settings(study):
    assert load_study(study, SMALL_OVERRIDES[study]).rows > 0


def test_the_reference_lists_every_command():
    reference = PAGES["docs/commands.md"].text
    assert [command for command in COMMANDS if f"| `{command}" not in reference] == []


def test_the_readme_links_every_page():
    readme = PAGES["README.md"].text
    assert [name for name in PAGES if name != "README.md" and f"]({name})" not in readme] == []


def test_links_resolve_to_files_and_headings():
    broken_links = []
    for name, page in PAGES.items():
        for file_name, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.text):
            target = (ROOT / name).parent / file_name if file_name else ROOT / name
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{name}: {file_name}#{anchor}")
    assert broken_links == []
