"""What is known about the users of a query, at a cost that follows their own data."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np

from socialrec.core.dataset import Dataset, Interactions, Links, cache_feature
from socialrec.core.query import Query
from socialrec.core.sparse import Adjacency, select_ranges


class UserProfiles(NamedTuple):
    """One profile for each entry of `user`, which may repeat and may lie past the dataset's last.

    Profile p has the rows `history[history_indptr[p]:history_indptr[p + 1]]`, and likewise its
    links and excluded items.
    """

    user: np.ndarray
    history_indptr: np.ndarray
    history: Interactions
    """With the dataset's columns, and sorted by item within a profile."""
    link_indptr: np.ndarray
    links: Links
    """To the users whom each follows, all of whom the dataset has."""
    excluded_indptr: np.ndarray
    excluded_item: np.ndarray
    """The items never to list, which include those of the history."""

    @classmethod
    def from_query(cls, dataset: Dataset, query: Query) -> Self:
        """Merge the stored rows of `query.users` with the query's, which win for the same pair."""
        users = query.users
        stored_users = users[users < dataset.user_count]
        history = dataset.interactions[select_ranges(dataset.by_user.indptr, stored_users)[1]]
        by_truster = get_links_by_truster(dataset)
        links = dataset.links[by_truster.row[select_ranges(by_truster.indptr, stored_users)[1]]]
        if query.interactions:
            history = history.upsert_rows(_select_users(query.interactions, users))
        if query.links:
            links = dataclasses.replace(links, weight=links.get_weights())
            links = links.upsert_rows(_select_users(query.links, users))
            is_known = (links.trustee > 0) & (links.trustee < dataset.user_count)
            links = links[is_known & (links.get_weights() > 0) & (links.trustee != links.truster)]
        history_indptr = _find_bounds(history.user, users)
        excluded = history_indptr, history.item
        if query.exclusions:
            pairs = Interactions(history.user, history.item)
            pairs = pairs.upsert_rows(_select_users(query.exclusions, users))
            excluded = _find_bounds(pairs.user, users), pairs.item
        link_indptr = _find_bounds(links.truster, users)
        return cls(users, history_indptr, history, link_indptr, links, *excluded)

    @property
    def is_empty(self) -> np.ndarray:
        """Whether each profile has neither a history nor links."""
        indptr = self.history_indptr + self.link_indptr
        return indptr[1:] == indptr[:-1]

    def slice_profiles(self, start: int, stop: int) -> Self:
        if start == 0 and stop >= len(self.user):
            return self
        return self.select_profiles(np.arange(start, min(stop, len(self.user))))

    def select_profiles(self, indices: np.ndarray) -> Self:
        history_indptr, rows = select_ranges(self.history_indptr, indices)
        link_indptr, link_rows = select_ranges(self.link_indptr, indices)
        excluded_indptr, excluded_rows = select_ranges(self.excluded_indptr, indices)
        return type(self)(
            self.user[indices],
            history_indptr,
            self.history[rows],
            link_indptr,
            self.links[link_rows],
            excluded_indptr,
            self.excluded_item[excluded_rows],
        )


@cache_feature("links_by_truster", Adjacency)
def get_links_by_truster(dataset: Dataset) -> Adjacency:
    return Adjacency.from_edges(dataset.links.truster, dataset.links.trustee, dataset.user_count)


def _select_users[T: (Interactions, Links)](table: T, users: np.ndarray) -> T:
    """Return the rows whose first column is among the sorted `users`."""
    owner = next(iter(vars(table).values()))
    return table[np.searchsorted(users, owner) < np.searchsorted(users, owner, "right")]


def _find_bounds(sorted_owners: np.ndarray, users: np.ndarray) -> np.ndarray:
    indptr = np.full(len(users) + 1, len(sorted_owners), np.int64)
    indptr[:-1] = np.searchsorted(sorted_owners, users.astype(sorted_owners.dtype))
    return indptr
