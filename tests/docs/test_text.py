"""The manual's links lead somewhere, and its commands, keys and presets exist."""

import ast
import re
import runpy
from functools import cache
from pathlib import Path

import pytest
import typer.main

from jaxrl_suite.algorithms import BUILT_IN, find_trainer
from jaxrl_suite.api.job import resolve_job
from jaxrl_suite.api.planning import PlanConfig
from jaxrl_suite.cli import app
from jaxrl_suite.run.presets import presets
from jaxrl_suite.run.settings import Settings
from jaxrl_suite.run.trust import build_sweep
from jaxrl_suite.run.values import parse_assignments, parse_sweeps
from tests.docs import pages
from tests.docs.pages import PAGES
from tests.support.helpers import ROOT

every_page = pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)


@cache
def anchors(page):
    """Name the headings as GitHub does."""
    found, tokens = [], pages.tokens(page)
    for at in (at for at, token in enumerate(tokens) if token.type == "heading_open"):
        title = "".join(child.content for child in tokens[at + 1].children)
        found.append(re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-"))
    return {f"{x}-{n}" if (n := found[:at].count(x)) else x for at, x in enumerate(found)}


def links(page):
    """The file and anchor of each link within the repository."""
    for token in pages.inline(page, "link_open", "image"):
        file, _, anchor = (token.attrGet("href") or token.attrGet("src")).partition("#")
        if "://" not in file:
            yield (page.parent / file).resolve() if file else page.resolve(), anchor


@cache
def root_command():
    return typer.main.get_command(app)


def subcommand(args):
    """Return the command that the first words name, and the other words."""
    command = root_command()
    while args and args[0] in getattr(command, "commands", ()):
        command, args = command.commands[args[0]], args[1:]
    return command, args


def validate(source, values):
    options = {"out": "unused", "restore": "auto", "stop_after": None, "trust_code": False}
    assert build_sweep(resolve_job(source, values, **options).config.request).points


def check_command(args):
    """Parse it. Validate its config if that exists yet, or else the names of its keys."""
    command, rest = subcommand(args)
    if rest and rest[0] in ("--help", "--version", "--install-completion", "--show-completion"):
        return  # Parsing would act on these. The test of flags finds them.
    assert not hasattr(command, "commands"), args
    given = command.make_context("jaxrl", rest).params
    values = parse_assignments(given.get("overrides") or [])
    sweep = parse_sweeps(given.get("sweep") or [])
    if (source := given.get("config")) and (source in presets() or Path(source).is_file()):
        given.setdefault("draws", 1)  # `tune` has no such flag, and draws as many as it needs.
        flags = {key: given[key] for key in ("seeds", "seed", "draws") if given[key] is not None}
        return validate(source, values | flags | {"sweep": sweep})
    assert not source or source.partition("/")[0] not in BUILT_IN, f"no preset {source}"
    sections = [Settings, PlanConfig, *(find_trainer(name).Config for name in BUILT_IN)]
    for key in () if str(source).endswith(".json") else (*values, *sweep):  # Or the original's.
        assert any(section.field_of(key) for section in sections), key


@every_page
def test_links_lead_somewhere(page):
    for file, anchor in links(page):
        assert file.exists()
        assert not anchor or anchor in anchors(file), f"{file.name}#{anchor}"


def test_the_readme_lists_every_page():
    listed = {file for file, _ in links(PAGES["README"])}
    assert [name for name, page in PAGES.items() if page.resolve() not in listed] == ["README"]


def test_pages_that_the_code_names_exist():
    files = [file for folder in ("src", "scripts") for file in (ROOT / folder).rglob("*.py")]
    named = {name for file in files for name in re.findall(r"docs/([\w-]+)\.md", file.read_text())}
    assert "architecture" in named
    assert named <= PAGES.keys()


@every_page
def test_commands_parse_and_configs_are_valid(page):
    for given in (ROOT / "examples", *ROOT.glob("examples/lander.*")):  # The tutorial's own files.
        Path(given.name).symlink_to(given)
    for language, example in pages.examples(page):
        if language == "python":
            ast.parse(example)
        elif (words := pages.words(example))[0] == "jaxrl":
            check_command(words[1:])
        elif words[0] == "python" and words[1].endswith(".py"):
            assert (ROOT / words[1]).is_file()
        else:
            assert pages.excuses(example), f"Nothing runs `{example}`. Give NOT_RUN a reason."
    for language, text in pages.blocks(page):
        assert language in (*pages.SHELL, "python", "yaml", "csv", "json", "text", "")
        if language == "yaml":
            Path("config.yaml").write_text(text)
            validate("config.yaml", {})
        elif language in ("text", "") and text.startswith("jaxrl ") and "[" not in text:
            check_command(pages.words(text)[1:])


@every_page
def test_flags_presets_and_targets_exist(page):
    """In synopses and in running text too."""
    spans = [token.content for token in pages.inline(page, "code_inline")]
    spans += [x for _, text in pages.blocks(page) for x in re.split(r"\n(?! )", text)]
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for span in spans:
        program, *args = span.partition(" #")[0].split() or [""]
        if program == "jaxrl" and args:
            command, rest = subcommand(args)
            assert command is not root_command() or rest[0][0] == "-" or rest[0].isupper(), span
            flags = {"--help", *(flag for param in command.params for flag in param.opts)}
            assert set(re.findall(r"(?<![\w-])--[\w-]+", " ".join(rest))) <= flags, span
        elif program == "make" and args and "=" not in args[0]:
            assert args[0] in targets
        elif re.fullmatch(rf"({'|'.join(BUILT_IN)})/[a-z-]+", program):
            assert program in presets() or list(ROOT.glob(f"src/*/{program}*"))


def test_every_excuse_is_needed():
    found = [text for page in PAGES.values() for _, text in pages.examples(page)]
    assert {pattern for text in found for pattern in pages.excuses(text)} == pages.NOT_RUN.keys()


def test_the_config_reference_is_current():
    written = runpy.run_path(str(ROOT / "scripts/config_reference.py"))["page"]()
    assert "| `gamma` | `0.99` | number ≥ 0 and ≤ 1 | hyper |" in written
    is_current = written == PAGES["config"].read_text(encoding="utf-8")
    assert is_current, "Run: python scripts/config_reference.py"
