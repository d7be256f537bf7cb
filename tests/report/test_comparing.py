"""From groups of made-up runs to rankings, curves, figures and CSV."""

import csv
import dataclasses
from pathlib import Path

import matplotlib
import numpy as np
import pytest

from jaxrl_suite.errors import InputError
from jaxrl_suite.report import cautions, fonts, plots, style
from jaxrl_suite.report.baselines import normalise
from jaxrl_suite.report.comparison import MOST_ROWS, Row, compare
from jaxrl_suite.report.curves import MOST_POINTS, curves_csv, group_curve
from jaxrl_suite.report.entries import assemble, one_for_each_task
from jaxrl_suite.report.estimates import mean_band
from jaxrl_suite.report.results import Curve, Group, Trial
from jaxrl_suite.report.tasks import is_task_key


def trial(seed, score, steps=(10, 20), values=None):
    steps = np.array(steps, float)
    values = np.linspace(0, score or 1, len(steps)) if values is None else np.array(values, float)
    status = "diverged" if score is None else "finished"
    return Trial(str(seed), seed, status, score, Curve(steps, steps / 10, values))


def group(path, scores, task="A", higher=True, **swept):
    trials = [x if isinstance(x, Trial) else trial(seed, x) for seed, x in enumerate(scores)]
    name, settings = Path(path).name, {"gamma": 0.9} | swept
    return Group(name, Path(path), "ours", trials, "Score", higher, "steps", task, settings, swept)


def joined(*groups, label=None, across=(), task=None):
    return assemble([dataclasses.replace(each, label=label) for each in groups], across, task)


def ranked(*groups, **options):
    return compare([Row(entry) for entry in joined(*groups, **options)[0]])


def names(rows):
    return [row.entry.name for row in rows]


@pytest.mark.parametrize(("higher", "order"), [(True, ["b", "a"]), (False, ["a", "b"])])
def test_ranking_follows_the_direction(higher, order):
    [found] = ranked(group("a", [1, 2], higher=higher), group("b", [3, 4], higher=higher))
    assert names(found.rows) == order
    assert found.improvement_over(found.rows[1]).value == 1


def test_survivors_of_a_setting_that_mostly_diverged_do_not_win():
    [found] = ranked(
        group("lost", [None] * 4), group("wild", [9, None, None, None]), group("calm", [1, 2, 3, 4])
    )
    assert names(found.rows) == ["calm", "wild", "lost"]
    assert (found.rows[1].aggregates.iqm.value, found.rows[2].aggregates) == (9, None)
    assert found.improvement_over(found.rows[1]).value == 0.75
    assert "passes over wild (IQM 9, 3 of 4 diverged)" in " ".join(cautions.about_best(found))


def test_a_winner_that_diverged_says_so():
    [found] = ranked(group("a", [9, None, None]), group("b", [None] * 3))
    assert "2 of its 3 runs diverged" in " ".join(cautions.about_best(found))


def test_tasks_and_scores_are_ranked_apart():
    cost = dataclasses.replace(group("c", [1, 2]), score_name="Cost")
    found = ranked(group("a", [1, 2]), group("b", [1, 2], task="B"), cost)
    assert [each.title for each in found] == ["Score on A", "Score on B", "Cost on A"]
    assert "ranked apart" in next(cautions.about_all(found, 4))
    assert len(ranked(group("a", [1, 2]), group("b", [1, 2], task="B"), task="C")) == 1
    with pytest.raises(InputError, match="would join Score of a with Cost of c"):
        joined(group("a", [1, 2]), cost, label="both")


def test_logs_without_a_task_join_the_only_one():
    found = ranked(group("a", [1], task="gymnasium:A"), group("b", [2]), group("c", [3], task=None))
    assert [names(each.rows) for each in found] == [["c", "b", "a"]]
    assert "The logs of c name no task" in " ".join(cautions.about_all(found, 4))


def test_one_name_joins_tasks_and_baselines_normalise_them():
    groups = group("a", [10, 20]), group("b", [-300, -100], task="B")
    apart = one_for_each_task(joined(*groups, label="x")[0])
    assert [(x.name, list(x.tasks)) for x in apart] == [("x, A", ["A"]), ("x, B", ["B"])]
    Path("b.csv").write_text("\ufeffTask;low;high\r\n;;\r\nA;0;40,0\r\nB;-500;-100\r\n", "utf-8")
    [entry], _ = joined(*groups, label="x")
    normalise([entry], "b.csv")
    assert np.concatenate(Row(entry).scores) == pytest.approx([0.25, 0.5, 0.5, 1])
    assert group_curve(entry, "steps", mean_band).band.value[-1] == pytest.approx(0.5625)


def test_a_normalised_cost_is_better_when_higher():
    Path("b.csv").write_text("task,low,high\nA,1,0\n")
    [entry], _ = joined(group("a", [0.1, 0.3], higher=False))
    normalise([entry], "b.csv")
    assert entry.higher_is_better
    assert Row(entry).aggregates.mean.value == pytest.approx(0.8)


def test_atari_scores_run_from_random_to_human():
    [entry], _ = joined(group("a", [-20.7, 14.6], task="atari:Pong"))
    normalise([entry], "atari")
    assert Row(entry).scores[0] == pytest.approx([0, 1], abs=1e-9)
    with pytest.raises(InputError, match="no game 'A'"):
        normalise(joined(group("a", [1]))[0], "atari")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column task"),
        ("task,low,high\nB,0,1", "no line for the task 'A'"),
        ("task,low,high", "no line for the task 'A'"),
        ("task;low;high\nA;227,8;7.128", "line 2, column 'high'.*thousands"),
        ("task\tlow\thigh\nA\t227.8\t7,128", "line 2, column 'high'.*thousands"),
        ("task,low,high\nA,1,1", "line 2: low and high"),
        ("task,low,high\nA,0,5,1", "line 2: 4 cell"),
        ("task,low,high\nA,0,1\nA,0,2", "line 3: 'A' is listed twice"),
    ],
)
def test_bad_baselines(text, message):
    Path("b.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        normalise(joined(group("a", [1]))[0], "b.csv")


def test_one_game_does_not_normalise_a_score_over_several():
    Path("b.csv").write_text("task,low,high\nPong,0,2\n")
    for source in ("atari", "b.csv"):
        with pytest.raises(InputError, match="'Pong, Breakout'"):
            normalise(joined(group("a", [1], task="Pong, Breakout"))[0], source)
    [entry], _ = joined(group("a", [1], task="Pong", gravity=5), across=["gravity"])
    normalise([entry], "b.csv")
    assert entry.scales == {"Pong, gravity=5": (0, 2)}


def test_a_swept_key_can_be_the_tasks():
    groups = [group("s", [1, 2], task=env, env=env, rate=rate) for env in "AB" for rate in (1, 2)]
    [found] = ranked(*groups, across=["env"])
    assert (names(found.rows), found.tasks) == (["rate=1", "rate=2"], ("A", "B"))
    assert found.settings_table() == {"rate": ["1", "2"]}


def test_a_repeated_seed_counts_once_and_mixed_settings_are_named():
    [entry], [note] = joined(group("a", [1, 2]), group("b", [1, 2, 3]), label="x")
    assert (len(entry.trials), "leaves out 2 runs" in note) == (3, True)
    other = dataclasses.replace(group("b", [1, 2]), settings={"gamma": 0.5})
    [entry], [note] = joined(group("a", [1, 2]), other, label="x")
    assert (len(entry.trials), "differ in gamma" in note) == (4, True)


def test_like_names_are_told_apart_by_their_paths():
    groups = [group("/x/run", [1]), group("/y/run", [1]), *(group(p, [1], k=1) for p in "ab")]
    assert [entry.name for entry in joined(*groups)[0]] == ["x/run", "y/run", "a, k=1", "b, k=1"]


def test_curves_are_interpolated_but_never_extended():
    runs = trial(0, 4, [10, 20, 30, 50], [np.nan, 2, 3, 5]), trial(1, None, [15, 35], [0, 20])
    [entry], _ = joined(group("a", runs))
    curve = group_curve(entry, "steps")
    assert curve.x.tolist() == [15, 20, 30, 35, 50]
    assert curve.runs.tolist() == [1, 2, 2, 2, 1]
    assert curve.band.value == pytest.approx([0, 3.5, 9, 11.75, 5])
    assert np.isnan(curve.band.low).tolist() == [True, False, False, False, True]
    assert group_curve(entry, "seconds").x == pytest.approx(curve.x / 10)


def test_irregular_curves_share_a_bounded_grid():
    steps = np.random.default_rng(0).integers(1, 99, (3, 900)).cumsum(1)
    [entry], _ = joined(group("a", [trial(at, 1, x, 2 * x) for at, x in enumerate(steps)]))
    curve = group_curve(entry, "steps")
    assert len(curve.x) <= MOST_POINTS
    assert curve.band.value == pytest.approx(2 * curve.x)
    assert curve.x[curve.runs == 3][[0, -1]].tolist() == [steps[:, 0].max(), steps[:, -1].min()]


def test_a_large_sweep_shows_its_best_and_the_baseline():
    rates = np.geomspace(1e-5, 1, 200).tolist()
    [found] = ranked(*(group("s", [rate], rate=rate) for rate in rates), group("torch", [-1]))
    assert names(found.shown) == [*(f"rate={rate}" for rate in rates[:-8:-1]), "torch"]
    assert len(found.leading) == MOST_ROWS + 1
    [axes] = plots.figures(found)["sweep"].axes
    assert axes.get_xscale() == "log"
    assert axes.lines[1].get_xydata() == pytest.approx(np.c_[rates, rates])


def test_figures_mark_survivors_and_keep_names_as_text():
    runs = trial(0, 4, [1, 2, 3], [2, 3, 4]), trial(1, None, [1, 2], [0, 1])
    [found] = ranked(group("_$\\x$\x1b\u0378", runs, higher=False))
    with plots.styled():
        drawn = plots.figures(found)
        drawn["steps"].draw_without_rendering()
    legend = [text.get_text() for text in drawn["steps"].legends[0].get_texts()]
    assert legend == ["_$\\x$\\x1b\\u0378", "only some of the runs"]
    whole, partial = drawn["steps"].axes[0].lines
    np.testing.assert_array_equal(whole.get_ydata(), [1, 2, np.nan])
    np.testing.assert_array_equal(partial.get_ydata(), [np.nan, 2, 4])
    assert "1 of 2 diverged" in drawn["aggregates"].axes[0].get_yticklabels()[0].get_text()
    x, share = drawn["profile"].axes[0].lines[0].get_data()
    assert (share[x > 4].tolist(), share[x < 4].tolist()) == ([0.5], [0])


@pytest.mark.parametrize("name", ["=cmd()", "+1", "-1", "@a", " =é"])
def test_a_name_is_no_formula_in_a_spreadsheet(name):
    entries, _ = joined(group("a", [-1, -3]), label=f'{name},"\r=x')
    data = curves_csv(entries)
    lines = list(csv.DictReader(data.decode("utf-8-sig").splitlines()))
    assert {line["group"] for line in lines} == {f"'{name},\"\\r=x"}
    assert data.startswith(b"\xef\xbb\xbf") == ("é" in name)
    assert [lines[1][key] for key in ("axis", "x", "mean", "runs")] == [
        "steps",
        "20.0",
        "-2.0",
        "2",
    ]


@pytest.mark.parametrize(("end", "scale"), [(200, "linear"), (2000, "log")])
def test_a_far_shorter_run_makes_the_axis_logarithmic_and_stays_in_view(end, scale):
    long = group("b", [trial(seed, 1, steps=(100, end)) for seed in range(2)])
    [found] = ranked(group("a", [9, 8]), long)
    [axes] = plots.curves_figure(found, "steps").axes
    low, high = axes.get_xlim()
    assert (axes.get_xscale(), low <= 10, high >= end) == (scale, True, True)


def test_steps_and_iterations_share_no_axis():
    counted = dataclasses.replace(group("a", [9, 8]), unit="iterations")
    [found] = ranked(counted, group("b", [1, 2]))
    figure = plots.figures(found)["steps"]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["b"]
    assert "a do not count steps" in " ".join(cautions.about_all([found], 4))


def test_a_sweep_that_changes_the_task_is_listed_and_not_ranked():
    groups = [group("s", [g, g + 1], **{"env_params.g": g}) for g in (1, 5, 3)]
    [found] = ranked(*groups)
    assert (found.best, names(found.rows)) == (None, [f"env_params.g={g}" for g in (1, 5, 3)])
    assert list(plots.figures(found)) == ["steps", "time", "aggregates", "sweep"]
    assert ranked(*groups, task="A")[0].best.entry.name == "env_params.g=5"

    grid = [group("s", [g * r], rate=r, **{"env_params.g": g}) for g in (1, 5) for r in (1, 2)]
    assert [(each.tasks, each.best.entry.swept["rate"]) for each in ranked(*grid)] == [
        (("A, env_params.g=1",), 2),
        (("A, env_params.g=5",), 2),
    ]


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ({"env_params.g": 5}, {}, 2),
        ({"env_kwargs.size": 5}, {"env_kwargs.size": 6}, 2),
        ({"simulator.time_limit": 9}, {"simulator.time_limit": None}, 2),
        ({"simulator.sticky_actions": 0.25}, {"simulator.sticky_actions": 0.0}, 2),
        ({"return_range": [0, 1]}, {"return_range": [0, 9]}, 2),
        ({"data": "/a/logs/*.csv"}, {"data": "/b/logs/*.csv"}, 2),
        ({"env_params.g": 5}, {"env_params.g": 5.0}, 1),
        ({"simulator.sticky_actions": 0.0}, {}, 1),
        ({"env_kwargs.seed": 1, "env_kwargs.render_mode": "human"}, {"env_kwargs.seed": 2}, 1),
        ({"env": "gymnasium:A", "simulator.workers": 2}, {"env": "A"}, 1),
    ],
)
def test_settings_that_change_the_task_are_ranked_apart(first, second, count):
    pair = [
        dataclasses.replace(group(n, [1]), settings=x) for n, x in (("a", first), ("b", second))
    ]
    assert len(ranked(*pair)) == len(one_for_each_task(joined(*pair, label="x")[0])) == count


@pytest.fixture
def installed_fonts(monkeypatch):
    """Stand in for the machine's fonts. Matplotlib's STIX has the letter の, and DejaVu has not."""
    paths, caches = [], (fonts.family_for, fonts._installed)
    monkeypatch.setattr(fonts.font_manager, "findSystemFonts", lambda: paths)
    for cache in caches:
        cache.cache_clear()
    yield paths
    for cache in caches:
        cache.cache_clear()


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize("has_font", [True, False])
def test_a_name_is_drawn_in_a_font_that_has_its_letters_or_else_numbered(installed_fonts, has_font):
    Path("damaged.ttf").write_bytes(b"no font")
    stix = Path(matplotlib.get_data_path(), "fonts/ttf/STIXGeneral.ttf")
    installed_fonts += ["damaged.ttf", *[str(stix)] * has_font]
    found = ranked(group("の", [3, 4]), group("b", [1, 2]))
    notes = list(style.give_aliases(found))
    with style.styled(style.texts_of(found[0])):
        figure = plots.figures(found[0])["steps"]
        figure.draw_without_rendering()
    legend = [text.get_text() for text in figure.legends[0].get_texts()]
    assert legend == ["の" if has_font else "group 1", "b"]
    assert ["の is group 1" in x and "NAME=PATH" in x for x in notes] == [True] * (not has_font)


def test_a_run_that_exploded_does_not_flatten_the_curves():
    wild = trial(0, 4), trial(1, None, values=[0, 1e30])
    [found] = ranked(group("calm", [1, 2, 3, 4, 5]), group("wild", wild))
    low, high = plots.figures(found)["steps"].axes[0].get_ylim()
    assert -2 < low < 0
    assert 5 < high < 7


@pytest.mark.parametrize(
    ("key", "is_task"),
    [
        ("env_params.wind_dir", True),
        ("env_kwargs.map_seed", True),
        ("env_kwargs.data_dir", True),
        ("env_kwargs.video_dir", False),
        ("env_kwargs.seed", False),
    ],
)
def test_only_a_key_that_cannot_change_the_task_is_passed_over(key, is_task):
    assert is_task_key(key) == is_task
