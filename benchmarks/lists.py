"""The time of all users' lists, against `implicit`'s ALS."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import sparse

import socialrec
from benchmarks.measure import Comparison, Measurement, call_in_subprocess, measure_single_call
from benchmarks.peers import call_peer, measure_als_lists
from benchmarks.prepared import read_first_user, run_pipeline
from socialrec.core.dataset import Dataset
from socialrec.workflow.training_data import read_training_data

CUTOFF = 10
TIMED_ALS_SETTINGS = 64, 100, 20
"""Factors, regularization and confidence."""


def build_user_item_matrix(dataset: Dataset) -> sparse.csr_matrix:
    indptr, items, _ = dataset.by_user
    shape = dataset.user_count, dataset.item_count
    return sparse.csr_matrix((np.ones(len(items), np.float32), items, indptr), shape)


def measure_all_lists(directory: Path) -> Measurement:
    recommender = socialrec.load(directory / "train")
    recommender.recommend(read_first_user(directory))  # loads the kernels
    return measure_single_call(recommender.recommend)[0]


def compare_lists(dataset_name: str = "epinions") -> Iterator[Comparison]:
    directory = run_pipeline(dataset_name, "sr-bs-plus")
    measurement = call_in_subprocess(measure_all_lists, directory)
    user_items = build_user_item_matrix(read_training_data(directory).dataset)
    baseline = call_peer(measure_als_lists, user_items, TIMED_ALS_SETTINGS, CUTOFF)
    baseline_name = f"`implicit` ALS, {TIMED_ALS_SETTINGS[0]} factors"
    workload = f"All users' top {CUTOFF}, {dataset_name}"
    yield Comparison(workload, baseline_name, measurement, baseline, 2)
