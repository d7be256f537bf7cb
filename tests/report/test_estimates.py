import numpy as np
import pytest
from scipy import stats

from jaxrl_suite.report import estimates


def draws(*sizes, seed=0):
    rng = np.random.default_rng(seed)
    return [task + (1 + task) * rng.exponential(size=size) for task, size in enumerate(sizes)]


@pytest.mark.parametrize("sizes", [(1,), (3,), (7,), (10,), (5, 5, 5), (4, 9, 1)])
def test_aggregates_are_scipys(sizes):
    strata = draws(*sizes)
    means = [scores.mean() for scores in strata]
    mean, median, iqm = estimates.aggregate(strata)
    assert mean.value == pytest.approx(np.mean(means))
    assert median.value == pytest.approx(np.median(means if len(sizes) > 1 else strata[0]))
    assert iqm.value == pytest.approx(stats.trim_mean(np.concatenate(strata), 0.25))
    assert (iqm.interval is None) == (1 in sizes)


def test_with_many_runs_the_interval_is_the_plain_stratified_bootstraps():
    strata = draws(60, 60, 60)
    plain = stats.bootstrap(
        strata,
        lambda *samples, axis: stats.trim_mean(np.concatenate(samples, axis), 0.25, axis),
        method="percentile",
        rng=1,
    ).confidence_interval
    found = estimates.aggregate(strata).iqm.interval
    assert found == pytest.approx(plain, abs=0.05 * (plain.high - plain.low))


def test_resampling_stays_within_tasks():
    strata = [scores + 1000 * task for task, scores in enumerate(draws(6, 6))]
    assert np.ptp(estimates.aggregate(strata).mean.interval) < 10


def test_two_runs_get_students_interval():
    scores = np.array([1.0, 3.0])
    expected = stats.t.interval(0.95, 1, 2, stats.sem(scores))
    for estimate in estimates.aggregate([scores]):
        assert estimate.interval == pytest.approx(expected, rel=0.03)


def test_results_repeat_in_any_order_of_the_runs():
    [scores] = draws(9)
    assert estimates.aggregate([scores]) == estimates.aggregate([scores[::-1]])


def test_equal_scores_have_an_interval_of_no_width():
    assert estimates.aggregate([np.full(5, 500.0)]).iqm == (500, (500, 500))


def test_a_band_is_students_among_the_runs_that_are_there():
    values = np.array(draws(4, 4, 4, 4)).T
    values[3:, 1] = values[1:, 2] = values[:, 3] = np.nan
    band = estimates.mean_band([values])
    for at, known in enumerate([values[:, 0], values[:3, 1]]):
        expected = stats.t.interval(0.95, len(known) - 1, known.mean(), stats.sem(known))
        assert (band.low[at], band.high[at]) == pytest.approx(expected)
    assert band.value[2] == values[0, 2]
    assert np.isnan([band.low[2], band.value[3]]).all()


def test_a_band_over_two_tasks_is_welchs():
    first, second = draws(4, 7)
    band = estimates.mean_band([first[:, None], second[:, None]])
    total = stats.ttest_ind(first, -second, equal_var=False).confidence_interval()
    assert (band.low[0], band.high[0]) == pytest.approx(np.array(total) / 2)


def test_improvement_is_mann_and_whitneys():
    first, second = ([x.round() for x in draws(5, size, seed=size)] for size in (8, 6))
    each = [
        stats.mannwhitneyu(x, y).statistic / (len(x) * len(y))
        for x, y in zip(first, second, strict=True)
    ]
    forward, back = estimates.improvement(first, second), estimates.improvement(second, first)
    assert forward.value == pytest.approx(np.mean(each))
    assert forward.interval == pytest.approx(1 - np.array(back.interval[::-1]))


def test_a_few_runs_that_do_not_overlap_give_no_certainty():
    chance = estimates.improvement([np.array([4.0, 5, 6])], [np.array([1.0, 2, -np.inf])])
    assert chance.value == chance.interval[1] == 1
    assert 0.4 < chance.interval[0] < 0.6


def test_a_profile_has_wilsons_interval():
    band = estimates.profile([np.array([1.0, 2, 2, 3, -np.inf])], np.array([0.0, 2, 3]))
    assert band.value == pytest.approx([0.8, 0.2, 0])
    for above, low, high in zip((4, 1, 0), band.low, band.high, strict=True):
        expected = stats.binomtest(above, 5).proportion_ci(method="wilson")
        assert (low, high) == pytest.approx(expected)


@pytest.mark.parametrize(("tasks", "runs"), [(1, 5), (1, 10), (3, 4)])
def test_intervals_cover_at_about_their_stated_rate(tasks, runs):
    """The tasks lie evenly around 0, which is then every aggregate's true value."""
    rng, repeats = np.random.default_rng(0), 250
    centres = np.arange(tasks)[:, None] - (tasks - 1) / 2
    truths, hits = [0, 0, 0, stats.norm.cdf(1 / np.sqrt(2))], []
    for _ in range(repeats):
        first, second = centres + rng.normal(size=(2, tasks, runs))
        found = [*estimates.aggregate(first), estimates.improvement(first, second - 1)]
        low, high = np.array([estimate.interval for estimate in found]).T
        hits.append((low <= truths) & (truths <= high))
    error = np.sqrt(0.95 * 0.05 / repeats)
    assert np.mean(hits, axis=0) == pytest.approx(0.95, abs=3 * error)
