"""Table schemas, and the standard names of their columns and files."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from socialrec.core.errors import SocialrecError

NO_COLUMN = "none"
# For each role, groups of names from the most to the least specific, in normalized form.
COLUMN_NAMES = {
    "user": (
        "user uid usr",
        "customer cust reviewer rater member reader account profile person visitor",
        "username",
    ),
    "item": (
        "item iid sid",
        "movie product book business asin parentasin isbn film song track artist anime game app "
        "recipe joke article video venue restaurant place poi sku object",
        "title itemname movietitle booktitle productname work beer show hotel course",
    ),
    "rating": (
        "rating ratings",
        "stars star score overall rate grade vote starrating userrating bookrating movierating "
        "reviewscore reviewrating ratingvalue userscore myrating myscore yourrating reviewoverall",
        "value label preference",
    ),
    "count": (
        "count counts cnt plays playcount listens listencount quantity qty clicks clickcount views "
        "viewcount purchases purchasecount visits checkins frequency freq",
        "weight confidence playtime playtimeforever hours hoursplayed watchtime",
    ),
    "event": (
        "eventtype event eventname action actiontype behavior behaviour behaviortype behaviourtype "
        "interaction interactiontype activity activitytype",
        "type",
    ),
    "time": (
        "timestamp unixreviewtime unixtime unixtimestamp tstamp ts epoch",
        "ratedat daterated reviewdate ratingdate reviewtime followedat",
        "datetime date createdat created eventtime eventdate eventtimestamp occurredat "
        "playedat clickedat viewedat purchasedat orderdate purchasedate invoicedate",
        "time",
        "dateadded creationdate since",
    ),
    "truster": (
        "truster trustor follower source src from fromnode fromuser sourceuser user1 userid1 uid1 "
        "usera node1 id1 followers",
        "user uid",
    ),
    "trustee": (
        "trustee trusted followee followed following follows friend target dst dest destination "
        "to tonode touser targetuser trusteduser followeduser user2 userid2 uid2 userb node2 id2 "
        "friends followees contact",
        "user uid",
    ),
    "weight": (
        "weight trust trustvalue trustscore trustrating trustlevel truststatement",
        "strength sign polarity value rating score vote",
    ),
}
COLUMN_NAMES["item_id"] = (*COLUMN_NAMES["item"][:2], "id", COLUMN_NAMES["item"][2])
RANKS = {
    role: {name: rank for rank, group in enumerate(groups) for name in group.split()}
    for role, groups in COLUMN_NAMES.items()
}
KNOWN_NAMES = frozenset(
    name for role, names in RANKS.items() if role not in ("event", "item_id") for name in names
)
"""Those that mark a row as a header. A word such as "action" also occurs in data."""


@dataclass(frozen=True)
class TableSchema:
    """The column roles of a table, in the order of a file without a header."""

    name: str
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    file_name_patterns: str = ""
    fallback_patterns: str = ""
    """For file names that have this role only if no name matches `file_name_patterns`."""

    @property
    def roles(self) -> tuple[str, ...]:
        return self.required + self.optional

    @property
    def id_roles(self) -> tuple[str, ...]:
        return self.required[:2]

    def match_files(self, names: list[str]) -> list[str]:
        matches = match_file_names(self.file_name_patterns, names)
        if matches or not self.fallback_patterns:
            return matches
        return match_file_names(self.fallback_patterns, names)

    def get_setting_name(self, role: str) -> str:
        """Return the field of `DataConfig` that selects the column for `role`."""
        return "link_time_column" if (self, role) == (LINKS, "time") else f"{role}_column"


FEEDBACK_ROLES = "rating", "count", "event"
RATINGS = TableSchema(
    "ratings",
    ("user", "item"),
    (*FEEDBACK_ROLES, "time"),
    "ratings? reviews? inter",
    "interactions? events? clicks? plays listens views purchases transactions orders checkins",
)
LINKS = TableSchema(
    "links",
    ("truster", "trustee"),
    ("weight", "time"),
    "trusts? trustnetwork trusters links? follows? followers following friends? friendships "
    "social edges network net relations",
)
PAIRS = TableSchema("pairs", ("user", "item"), (), "pairs")
ITEMS = TableSchema(
    "items",
    ("item_id",),
    (),
    "items?",
    "movies films products books games songs tracks artists articles business(es)? catalog(ue)?",
)
ID_SUFFIX = re.compile(r"(name|title|key|code|number|no|uri|url|slug|hash|uu|gu|mb)$")


def normalize_column_name(name: str) -> str:
    """Remove case, punctuation, a unit, RecBole's type suffix and a trailing "id" from `name`."""
    return re.sub(r"(?<=..)(id|idx)$", "", _strip_punctuation(name))


def rank_column_name(role: str, name: str) -> tuple[int, bool] | None:
    """Rank `name` as a match for `role`: lower is better, and `user_id` beats `user`."""
    normalized = normalize_column_name(name)
    group = RANKS[role].get(normalized)
    if role == "event" and normalized != _strip_punctuation(name):
        return None  # event_id
    if (
        group is None
        and role in (*PAIRS.roles, "item_id")
        and ID_SUFFIX.sub("", normalized) in RANKS[role]
    ):
        group = len(COLUMN_NAMES[role])  # a compound such as game-title
    return None if group is None else (group, normalized == _strip_punctuation(name))


def match_file_names(patterns: str, names: Iterable[str]) -> list[str]:
    """Return the file names in which a word matches one of the space-separated `patterns`."""
    word_pattern = re.compile(rf"(?<![a-z])({'|'.join(patterns.split())})(?![a-z])")
    return [name for name in names if word_pattern.search(PurePosixPath(name).name.lower())]


def select_member(schema: TableSchema, names: list[str], container_name: str) -> str:
    """Select the archive member, worksheet or MATLAB array that matches `schema`."""
    if not names:
        raise SocialrecError(f"{container_name} holds no table")
    matches = names if len(names) == 1 else schema.match_files(names)
    if len(matches) != 1:
        raise SocialrecError(
            f"{container_name} holds several tables ({format_values(names)}); "
            f"put the {schema.name} in a file of their own"
        )
    return matches[0]


def format_values(values: Iterable[object], max_count: int = 8) -> str:
    """Format `values` for a one-line message: truncated, with control characters escaped."""
    texts = [repr(str(value))[1:-1] for value in values]
    truncated_texts = [text if len(text) <= 40 else text[:37] + "..." for text in texts[:max_count]]
    return ", ".join(truncated_texts + ["..."] * (len(texts) > max_count))


def _strip_punctuation(name: str) -> str:
    return re.sub(r":(token|float)(_seq)?$|\(.*\)|\[.*\]|[\W_]", "", name.strip().casefold())
