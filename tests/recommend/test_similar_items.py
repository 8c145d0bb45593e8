"""Similar items, against a dense cosine and on planted attributes."""

import numpy as np
import pytest

from socialrec.core.attributes import ItemAttribute
from socialrec.core.dataset import UNKNOWN, Dataset, Interactions
from socialrec.core.errors import SocialrecError
from socialrec.recommend import similar_items
from socialrec.recommend.fitted import FittedModel
from socialrec.testing.synthetic_data import make_random_ratings

GROUP_COUNT = 4
ITEM_COUNT = 201
FIRST_NEW_ITEM = 181


def find_similar(dataset, items, n=10, **options):
    fitted = FittedModel(None, dataset, None)
    return similar_items.find_similar_items(fitted, np.array(items, int), n, **options)


def make_category(values, first_item=1):
    labels = tuple(map(str, range(max(values) + 1)))
    items = np.arange(len(values)) + first_item
    return ItemAttribute("category", items, np.asarray(values, np.int32), labels)


def make_grouped_clicks(**attributes):
    """Users click items of their own group, which is the index modulo `GROUP_COUNT`."""
    users, items = np.ogrid[:400, :FIRST_NEW_ITEM]
    probability = 0.3 * (users % GROUP_COUNT == items % GROUP_COUNT) * (users > 0) * (items > 0)
    pairs = np.nonzero(np.random.default_rng(0).random(probability.shape) < probability)
    return Dataset(400, ITEM_COUNT, Interactions(*np.int32(pairs)), item_attributes=attributes)


def make_noise(seed):
    return make_category(np.random.default_rng(seed).integers(0, 3, ITEM_COUNT - 1))


@pytest.mark.parametrize("seed", range(5))
def test_scores_and_order_match_a_dense_cosine(seed):
    dataset = make_random_ratings(seed, 40, 30)
    rows, likes = dataset.interactions, np.zeros((40, 30))
    likes[rows.user, rows.item] = rows.rating >= min(2.25, rows.rating.mean())
    gram = likes.T @ (likes / np.log2(2 + likes.sum(axis=1, keepdims=True)))
    norms = np.sqrt(gram.diagonal() + 3)
    expected = (gram / np.outer(norms, norms)).round(11)
    lists = find_similar(dataset, range(30), 7)
    assert UNKNOWN not in lists.user
    for item in range(1, 30):
        others = sorted(
            set(range(1, 30)) - {item}, key=lambda j: (-expected[item, j], -likes[:, j].sum(), j)
        )
        assert lists.item[lists.user == item].tolist() == others[:7]
        assert lists.score[lists.user == item] == pytest.approx(expected[item, others[:7]])


def test_a_like_and_a_dislike_do_not_make_items_similar():
    user, item = np.repeat(np.arange(1, 11), 3), np.tile([1, 2, 3], 10)
    rating = np.tile([5, 1, np.nan], 10)
    lists = find_similar(Dataset(11, 4, Interactions(user, item, rating)), [1])
    assert lists.item.tolist() == [3, 2]
    assert lists.score[0] > 0 == lists.score[1]


@pytest.mark.parametrize("kind", ["category", "tags", "number"])
def test_new_items_follow_the_attribute_that_explains_the_clicks(kind):
    items = np.arange(1, ITEM_COUNT)
    group = items % GROUP_COUNT
    tags = np.stack([group, GROUP_COUNT + group // 2], axis=1).ravel()
    attribute = {
        "category": make_category(group),
        "tags": ItemAttribute("tags", items.repeat(2), tags, tuple("abcdef")),
        "number": ItemAttribute("number", items, 9.5 * group),
    }[kind]
    noise = {f"noise_{seed}": make_noise(seed) for seed in range(5)}
    lists = find_similar(make_grouped_clicks(**noise, group=attribute), items[FIRST_NEW_ITEM:], 45)
    assert len(lists.item) == 19 * 45
    assert (lists.item % GROUP_COUNT == lists.user % GROUP_COUNT).all()


def test_equal_attribute_matches_are_ordered_by_popularity():
    dataset = make_grouped_clicks(group=make_category(np.arange(1, ITEM_COUNT) % GROUP_COUNT))
    like_counts = dataset.by_item.degree
    expected = np.sort(like_counts[FIRST_NEW_ITEM % GROUP_COUNT :: GROUP_COUNT])[::-1][:10]
    assert like_counts[find_similar(dataset, [FIRST_NEW_ITEM]).item].tolist() == expected.tolist()


def test_noise_and_unique_attributes_leave_the_scores_alone():
    items = range(1, FIRST_NEW_ITEM)
    expected = find_similar(make_grouped_clicks(), items)
    dataset = make_grouped_clicks(noise=make_noise(0), code=make_category(range(ITEM_COUNT - 1)))
    lists = find_similar(dataset, items)
    assert lists.score == pytest.approx(expected.score, abs=1e-4)
    assert np.mean(lists.item == expected.item) > 0.98


def test_an_exact_match_is_found_behind_thousands_of_partial_ones():
    first, second = np.arange(10_000) % 2, 1 - np.arange(10_000) % 2
    first[-2:] = second[-2:] = 1
    attributes = {"first": make_category(first), "second": make_category(second)}
    rows = Interactions(np.array([1]), np.array([1]))
    dataset = Dataset(2, 10_001, rows, item_attributes=attributes)
    assert find_similar(dataset, [10_000], 1).item.tolist() == [9_999]


def test_filters_give_the_unfiltered_order_of_the_items_that_qualify():
    dataset = make_grouped_clicks(group=make_category(np.arange(1, ITEM_COUNT) % GROUP_COUNT))
    everything = find_similar(dataset, [6], 10**9).item
    assert sorted(everything) == sorted(set(range(1, ITEM_COUNT)) - {6})
    candidates = np.arange(0, ITEM_COUNT, 3)
    lists = find_similar(dataset, [6], 25, candidates=candidates, conditions={"group": ["1", "2"]})
    expected = [item for item in everything if item % 3 == 0 and item % GROUP_COUNT in (1, 2)]
    assert lists.item.tolist() == expected[:25]
    assert len(find_similar(dataset, [6], conditions={"group": ["absent"]}).item) == 0


def test_items_of_held_out_rows_are_not_listed():
    dataset = make_grouped_clicks().replace(unlisted_item_count=20)
    assert find_similar(dataset, [1], ITEM_COUNT).item.max() == FIRST_NEW_ITEM - 1


def test_sampling_the_users_of_a_popular_item_keeps_its_score():
    user_count = 3 * similar_items.MAX_DEGREE
    rows = Interactions(np.arange(1, user_count).repeat(2), np.tile([1, 2], user_count - 1))
    assert find_similar(Dataset(user_count, 3, rows), [1]).score == pytest.approx([1], abs=0.01)


def test_bad_requests_name_their_cause():
    with pytest.raises(SocialrecError, match="at least 1"):
        find_similar(make_grouped_clicks(), [1], 0)
    with pytest.raises(SocialrecError, match="color"):
        find_similar(make_grouped_clicks(), [1], conditions={"color": ["red"]})
