"""The table's and `compare`'s figures, against SciPy and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special, stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.proportion import proportion_confint


def scores(edgeval, seed, tasks, repeats):
    """Imports two models' random results, and gives each model's list of outcomes for each task."""
    random = np.random.default_rng(seed)
    ease = random.beta(0.8, 0.8, tasks)
    both = [
        [(random.random(random.choice(repeats)) < chance * skill).astype(int) for chance in ease] for skill in (1, 0.7)
    ]
    rows = [
        f"{model},t{at},{passed}"
        for model, own in zip("ab", both, strict=True)
        for at, task in enumerate(own)
        for passed in task
    ]
    (edgeval.folder / "s.csv").write_text("\n".join(["model,task,score", *rows]))
    edgeval("import s.csv")
    return both


@pytest.mark.parametrize(("seed", "tasks", "repeats"), [(1, 10, [1]), (2, 12, [5]), (3, 60, [2, 3, 7]), (4, 400, [4])])
def test_the_interval_and_pass_k(edgeval, seed, tasks, repeats):
    both = scores(edgeval, seed, tasks, repeats)
    for own, row in zip(both, edgeval.json("table --k 2"), strict=True):
        passed, cluster = np.concatenate(own), np.repeat(np.arange(tasks), list(map(len, own)))
        fit = sm.OLS(passed, np.ones(len(passed))).fit(cov_type="cluster", cov_kwds={"groups": cluster})
        rate, freedom = passed.mean(), (stats.t.ppf(0.975, len(passed) - 1) / stats.t.ppf(0.975, tasks - 1)) ** 2
        effective = np.clip(rate * (1 - rate) / fit.bse[0] ** 2 * freedom, tasks, len(passed))
        expected = proportion_confint(rate * effective, effective, method="wilson")
        assert (row["score_low"], row["score_high"]) == pytest.approx(expected, abs=1e-9)
        chances = [special.comb(task.sum(), 2) / special.comb(len(task), 2) for task in own if len(task) > 1]
        assert row["pass_k"] == (pytest.approx(np.mean(chances)) if chances else None)


@pytest.mark.parametrize(("seed", "tasks"), [(1, 10), (2, 40), (3, 3000)])
def test_with_one_repeat_the_test_is_mcnemars(edgeval, seed, tasks):
    a, b = map(np.concatenate, scores(edgeval, seed, tasks, [1]))
    table = np.array([[np.sum((a == x) & (b == y)) for y in (1, 0)] for x in (1, 0)])
    [found] = edgeval.json("compare a b")
    assert found["p_value"] == pytest.approx(mcnemar(table, exact=True).pvalue, rel=1e-8)
    # Agresti and Min: Wald's interval, after half a pair is added to each cell.
    fit = sm.WLS([0, 1, -1, 0], np.ones(4), weights=(table + 0.5).ravel()).fit()
    margin = stats.norm.ppf(0.975) * np.sqrt(fit.ssr) / (tasks + 2)
    assert (found["low"], found["high"]) == pytest.approx((fit.params[0] - margin, fit.params[0] + margin))


@pytest.mark.parametrize(("seed", "repeats"), [(5, [5]), (6, [2, 3, 7]), (7, [1, 10])])
def test_with_repeats_it_is_the_permutation_test(edgeval, seed, repeats):
    a, b = ([task.mean() for task in own] for own in scores(edgeval, seed, 13, repeats))
    leads = np.subtract(a, b)
    expected = stats.permutation_test(
        [leads], lambda x, axis: x.sum(axis).round(9), permutation_type="samples", n_resamples=np.inf
    )
    [found] = edgeval.json("compare a b")
    assert (found["difference"], found["p_value"]) == pytest.approx((leads.mean(), expected.pvalue))
