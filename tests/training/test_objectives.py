import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from sightly.errors import SightlyError
from sightly.training.hold_outs import hold_outs, link_groups
from sightly.training.objectives.emd import rarity_weights, weighted_emd


@given(st.lists(st.integers(0, 30), min_size=2, max_size=300), st.floats(0.01, 0.95), st.booleans())
def test_hold_outs_are_disjoint_whole_groups_and_leave_some(groups, share, repeat):
    groups = np.array(groups)
    assume(len(set(groups)) > 1)
    masks = hold_outs(groups, share, 0, repeat)
    assert np.sum(masks, 0).max() == 1
    for mask in masks:
        assert 0 < mask.sum() < len(groups)
        assert not set(groups[mask]) & set(groups[~mask])


def test_only_a_small_hold_out_is_repeated():
    assert [mask.sum() for mask in hold_outs(np.arange(50), 0.2, 0, True)] == [10] * 5
    assert [mask.sum() for mask in hold_outs(np.arange(1000), 0.2, 0, True)] == [200]


def test_one_group_cannot_be_split():
    with pytest.raises(SightlyError, match="one group"):
        hold_outs(np.zeros(20, int), 0.2, 0, False)


def test_copies_of_a_file_join_their_groups():
    digests = np.array([1, 2, 2, 3, 4], np.uint64)
    linked = link_groups(digests, np.array(["a", "a", "b", "b", "c"], object))
    assert len(set(linked[:4])) == 1
    assert linked[4] != linked[0]
    assert list(link_groups(digests, None)) == [0, 1, 1, 2, 3]


def test_rare_scores_weigh_more_up_to_a_limit():
    scores = np.append(np.random.default_rng(0).normal(5, 1, 20_000), [5, 6.5, 12, np.nan])
    usual, rarer, rarest, unrated = rarity_weights(scores, 1.0)[-4:]
    assert usual == pytest.approx(1, abs=0.05)
    assert 2 < rarer < np.exp(1.5**2 / 2)  # the bell's own ratio, which smoothing lowers
    assert (rarest, unrated) == (10, 1)
    assert (rarity_weights(scores, 0.0) == 1).all()


def test_a_missing_target_adds_no_loss_and_no_gradient():
    predicted = torch.tensor([[1.0, 0.0], [0.5, 0.5]], requires_grad=True)
    target = np.array([[0.0, 1.0], [np.nan, np.nan]])
    loss = weighted_emd([predicted], [target], torch.tensor([3.0, 1.0]))
    loss.backward()
    assert loss.item() == pytest.approx(3 * 0.5**0.5)
    assert predicted.grad[1].tolist() == [0, 0]
