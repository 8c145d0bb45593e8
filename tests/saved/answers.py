"""The queries whose answers are pinned for each saved model."""

import polars as pl

USERS = ["u1", "u2", "u7", "u30", "nobody"]
ITEMS = ["i3", "i9", "i40", "nothing"]


def compute_answers(model, **list_options):
    """Return each query's result table, by query name. Only the public API is called."""
    pairs = pl.DataFrame({"user": USERS}).join(pl.DataFrame({"item": ITEMS}), how="cross")
    new_ratings = pl.DataFrame(
        {"user": "zoe", "item": ["i1", "i2", "i4", "i5", "i9"], "rating": [2.0, 4, 4, 3, 2]}
    )
    new_links = pl.DataFrame({"truster": ["zoe", "zoe", "yan"], "trustee": ["u1", "u7", "u2"]})
    extended = model.with_users(new_ratings, new_links)
    new_pairs = pl.DataFrame({"user": ["zoe", "yan"]}).join(pairs[:4].select("item"), how="cross")
    candidates = [f"i{n}" for n in range(1, 40)]
    lists = {
        "recommend": model.recommend(USERS, 5, **list_options),
        "recommend_candidates": model.recommend("u2", 3, candidates=candidates, **list_options),
        "with_users_recommend": extended.recommend(["zoe", "yan"], 5, **list_options),
    }
    answers = {query: table.drop("trending", strict=False) for query, table in lists.items()}
    if model.settings["train"].get("objective") == "ranking":
        return answers
    return answers | {
        "predict": model.predict(pairs),
        "explain": pl.concat(
            model.explain(*pair, name_strangers=True) for pair in [("u1", "i3"), ("u30", "i9")]
        ),
        "with_users_predict": extended.predict(new_pairs),
    }
