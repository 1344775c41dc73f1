from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import check_grad, minimize
from scipy.stats import multivariate_normal

from sightly.backends.heads import open_head
from sightly.models.folder import load_model
from sightly.models.manifest import OutputSpec
from sightly.models.stored_head import StoredHead
from sightly.training import heads
from sightly.training.solvers import ridge


def test_the_variances_maximise_the_likelihood_times_the_prior():
    random = np.random.default_rng(0)
    features = random.normal(size=(60, 5))
    kernels, fixed = [features @ features.T / 5, np.eye(60)], np.ones((60, 60))
    ratings, expected = features[:, 0] + random.normal(0, 0.3, 60), np.array([0.3, 0.4])

    def posterior(variances):
        covariance = fixed + variances[0] * kernels[0] + variances[1] * kernels[1]
        shifts = np.log(variances / expected) / ridge.LOG_VARIANCE_DEVIATION
        return multivariate_normal(cov=covariance).logpdf(ratings) - shifts @ shifts / 2

    best = ridge._likeliest_variances(fixed, kernels, ratings, expected)
    assert best[1] == pytest.approx(0.3**2, rel=0.5)
    for factors in ([1.1, 1], [0.9, 1], [1, 1.1], [1, 0.9]):
        assert posterior(best * factors) < posterior(best)


def test_the_links_gradient_is_that_of_its_cost(monkeypatch):
    random, errors = np.random.default_rng(0), []

    def checking(cost, start, **options):
        point = random.normal(0, 0.3, len(start))
        errors.append(check_grad(lambda x: cost(x)[0], lambda x: cost(x)[1], point))
        return minimize(cost, start, **options)

    monkeypatch.setattr(ridge, "minimize", checking)
    target = random.dirichlet(np.ones(5), 30)
    ridge._link(random.normal(size=30), target, np.arange(-2.0, 3), random.random(30))
    assert errors[0] < 1e-5


@pytest.fixture
def head(tiny_model):
    head, random = StoredHead.of(load_model(tiny_model)), np.random.default_rng(0)
    norms = [name for name in head.weights if name.startswith("token_norms")]
    moved = {name: random.uniform(0.5, 1.5, 32).astype(np.float32) for name in norms}
    return replace(head, weights=head.weights | moved)


TOKENS = [np.random.default_rng(n).normal(size=(3, n, 32)).astype(np.float32) for n in (16, 12)]


def randomised(head):
    weight = np.random.default_rng(1).normal(0, 0.3, head.weights["logits.weight"].shape)
    return heads.with_logits(head, weight, head.weights["logits.bias"])


def test_an_edited_graph_is_the_network(head):
    for counts in ([5], [3, 7, 4]):  # the second edit is of an edited graph
        outputs = tuple(OutputSpec(name=str(n), bins=tuple(range(n))) for n in counts)
        head = randomised(heads.with_outputs(heads.with_shortcut(head), outputs))
        edited, in_torch = (open_head(each)(TOKENS) for each in (head, replace(head, graph=None)))
        for one, other in zip(edited, in_torch, strict=True):
            np.testing.assert_allclose(one, other, atol=1e-4)


def test_mixing_averages_the_logits_although_the_norms_have_moved(head, tiny_model):
    solved = randomised(heads.with_shortcut(StoredHead.of(load_model(tiny_model))))
    solved.weights["logits.weight"][:, : head.spec.width] = 0

    def logits(head):
        weights = head.weights
        return open_head(head)(TOKENS)[0] @ weights["logits.weight"].T + weights["logits.bias"]

    expected = 0.6 * logits(head) + 0.4 * logits(solved)
    np.testing.assert_allclose(logits(heads.mixed(head, solved, 0.4)), expected, atol=1e-4)
