"""What similar items and followee suggestions read from a dataset."""

from socialrec.core.dataset import Dataset
from socialrec.core.profiles import get_links_by_truster
from socialrec.recommend.follow_graph import get_follow_graph
from socialrec.recommend.followees import get_followee_scorer
from socialrec.recommend.similar_items import get_similarity_index


def prepare_discovery(dataset: Dataset) -> None:
    """Compute those features now, so that they are saved and no request waits for them."""
    get_similarity_index(dataset)
    get_links_by_truster(dataset)
    get_follow_graph(dataset)
    get_followee_scorer(dataset)
