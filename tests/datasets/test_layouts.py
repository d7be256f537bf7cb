import json
from pathlib import Path

import numpy as np
import pytest

from jaxrl_suite.datasets.layouts import LAYOUTS, Layout, declared, flat_layout, recognise
from jaxrl_suite.errors import InputError
from tests.support.helpers import reference_cases

SHAPES = {"z.weight": [3, 2], "z.bias": [3], "a": []}


@pytest.mark.reference
def test_the_tensors_are_the_originals():
    layout = recognise(np.float32(reference_cases("curation.json", "parameter_sizes")))
    assert list(layout.shapes) == reference_cases("curation.json", "parameter_names")


def test_tasks_are_recognised_by_every_size_in_order():
    sizes = {name: layout.size for name, layout in LAYOUTS.items()}
    assert sizes == {"cartpole": 1250, "mnist": 7960, "cifar10": 5370}
    for layout in LAYOUTS.values():
        assert recognise(layout.sizes) is layout
        assert recognise(layout.sizes[::-1]) is None
        assert recognise([layout.size]) is None


def test_shapes_come_from_a_mapping_from_text_or_from_a_file():
    Path("shapes.json").write_text(json.dumps(SHAPES))
    for given in (SHAPES, json.dumps(SHAPES), "shapes.json", Path("shapes.json")):
        assert declared(given).spans == {
            "z.weight": slice(0, 6),
            "z.bias": slice(6, 9),
            "a": slice(9, 10),
        }
    assert declared(SHAPES).to_json() != declared(dict(sorted(SHAPES.items()))).to_json()


@pytest.mark.parametrize("layout", [*LAYOUTS.values(), declared(SHAPES), flat_layout([3.0, 1.0])])
def test_a_layout_survives_json_with_sorted_keys(layout):
    again = Layout.from_json(json.loads(json.dumps(layout.to_json(), sort_keys=True)))
    assert (again, again.spans, again.sizes) == (layout, layout.spans, layout.sizes)
    with pytest.raises(InputError, match="damaged"):
        Layout.from_json({"name": layout.name})


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("absent.json", "Cannot read the shapes"),
        (".", "Cannot read the shapes"),
        ("{w: [1]}", "not valid JSON"),
        ("[[2, 3]]", "not a JSON object"),
        ("{}", "no tensor"),
        ('{"w": [1], "w": [2]}', "twice"),
        ('{"w": {}}', "positive whole"),
        ('{"w": {"weight": [2]}}', "positive whole"),
        *(({"w": shape}, "positive whole") for shape in (3, [0], [-1], [2.5], [True], "12")),
        ({1: [2]}, "tensor's name"),
    ],
)
def test_bad_shapes_are_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        declared(given)
