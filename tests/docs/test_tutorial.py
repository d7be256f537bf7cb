"""The tutorial shows the example's files, and a reader who follows it gets what it promises.

With JAXRL_PIN=1, the test that follows it also renews the page's figures.
"""

import base64
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jaxrl_suite import load_run
from tests.docs import pages
from tests.support.helpers import COMMAND, ROOT

PAGE = pages.PAGES["tutorial"]
TASK, FLIGHT = (text for kind, text in pages.blocks(PAGE) if kind == "python")
[CONFIG] = (text for kind, text in pages.blocks(PAGE) if kind == "yaml")


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def renew_figures():
    keys = re.search(r"base64,([^\"]+)", Path("runs/search/tune.html").read_text())[1]
    search, curves = io.BytesIO(base64.b64decode(keys)), "reports/lander-figures/steps.png"
    for name, file in {"search": search, "curves": curves, "paths": "paths.png"}.items():
        picture = Image.open(file).convert("RGB")
        picture.thumbnail((900, 480), Image.Resampling.LANCZOS)
        small = picture.quantize(128, Image.Quantize.FASTOCTREE)
        small.save(ROOT / f"docs/figures/lander-{name}.png", optimize=True)


def test_the_page_shows_the_example_whole():
    _docstring, code = (ROOT / "examples/lander.py").read_text().split("\n\n", 1)
    assert code == TASK
    assert (ROOT / "examples/lander.yaml").read_text() == CONFIG


@pytest.mark.presets
@pytest.mark.timeout(900)
def test_a_reader_gets_what_the_page_promises():
    Path("lander.py").write_text(TASK)
    Path("lander.yaml").write_text(CONFIG)
    Path("fly.py").write_text(FLIGHT + "import sys; assert 'jax' not in sys.modules")
    results = {}
    for language, example in pages.examples(PAGE):
        if language == "sh" and not pages.excuses(example):
            _, *args = pages.words(example)
            results[args[0]] = json.loads(output_of(*COMMAND, *args, "--json"))
    flights = output_of(sys.executable, "fly.py")

    search = results["tune"]
    assert search["verdict"] == "The best setting beats the untuned one."
    assert search["best"]["learning_rate"] > 2 * search["baseline"]["learning_rate"]
    default, tuned = results["report"]["groups"]
    assert default["iqm"] < 0.55 < 0.75 < tuned["iqm"]
    assert [(x["name"], x["is_clear"]) for x in results["report"]["best"]] == [("tuned", True)]
    assert results["eval"]["members"][0]["info"]["success"] > 0.9
    ends = np.array(re.findall(r"(\d+) steps, to x = (\S+) at speed (\S+)", flights), float)
    assert ends.shape == (4, 3)
    assert (abs(ends) < [200, 0.2, 0.3]).all()

    # The page says that the defaults learn the task too, in more steps.
    [longer] = [x.content for x in pages.inline(PAGE, "code_inline") if "102_400" in x.content]
    output_of(*COMMAND, *pages.words(longer)[1:])
    later = np.median([member.score for member in load_run("runs/default").members])
    assert later > 0.75
    print(f"IQM: default {default['iqm']:.4f}, tuned {tuned['iqm']:.4f}. Later: {later:.4f}")
    if os.environ.get("JAXRL_PIN"):
        renew_figures()
