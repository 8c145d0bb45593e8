"""The model that is being served, and its replacement when a new one is saved."""

import hashlib
import logging
import shutil
import threading
import time
import timeit
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from socialrec.api.query_handler import QueryHandler
from socialrec.core.errors import SocialrecError
from socialrec.core.locking import lock_directory
from socialrec.core.protocols import ProfileScorer
from socialrec.persistence import format_1
from socialrec.persistence.artifact import load_artifact
from socialrec.persistence.storage import ARRAYS_FILE, ID_FILES, METADATA_FILE
from socialrec.recommend.predictions import predict_columns
from socialrec.serving.config import ServerConfig
from socialrec.serving.metrics import DEGRADED, MODEL_LOADS
from socialrec.serving.schemas import Health

log = logging.getLogger(__name__)

MODEL_FILES = METADATA_FILE, ARRAYS_FILE, *ID_FILES, *format_1.ARRAY_FILES
POLL_INTERVAL_SECONDS = 0.25
RETRY_INTERVAL_SECONDS = 60
MAX_INLINE_SECONDS = 0.005


class ServedModel(NamedTuple):
    handler: QueryHandler
    version: str
    is_fast: bool
    """Whether one list takes so little time that the event loop can compute it."""
    reads_profiles: bool


class ModelStore:
    """Serves a snapshot of the model's files, which all workers map.

    The files themselves are not mapped: overwriting one in place would change or crash the server.
    """

    def __init__(self, config: ServerConfig, snapshot_root: Path) -> None:
        self._config, self._snapshot_root = config, snapshot_root
        self._lock = threading.Lock()
        self._error: str | None = None
        self._retry_time = float("inf")
        model = None
        while model is None:
            self._signature = self._compute_signature()
            model = self._load_model(self._signature)
        self.model = model

    def get_health(self) -> Health:
        model, error = self.model, self._error
        return {
            "status": "degraded" if error else "ok",
            "model": model.handler.fitted.spec.name,
            "version": model.version,
            "error": error,
        }

    def watch_directory(self) -> None:
        while True:
            time.sleep(POLL_INTERVAL_SECONDS)
            self.refresh_model()

    def refresh_model(self) -> None:
        """Replace `model` if the files have changed and are valid. Requests continue meanwhile."""
        with self._lock:
            signature = self._compute_signature()
            if signature == self._signature and time.monotonic() < self._retry_time:
                return
            try:
                if (model := self._load_model(signature)) is None:
                    return
                self.model, self._error, self._retry_time = model, None, float("inf")
                log.info("loaded version %s", model.version)
            except Exception as error:
                is_expected = isinstance(error, SocialrecError | OSError)
                log.error("keeping the previous model: %s", error, exc_info=not is_expected)
                # /health needs no token, so it names no path.
                cause = str(error) if isinstance(error, SocialrecError) else type(error).__name__
                self._error = cause.replace(f" {self._config.model_directory}", " MODEL")
                self._retry_time = time.monotonic() + RETRY_INTERVAL_SECONDS
            self._signature = signature
            DEGRADED.set(self._error is not None)
            MODEL_LOADS.labels("failure" if self._error else "success").inc()

    def _compute_signature(self) -> str:
        """Return a hash that changes whenever a file of the model does."""
        states = []
        for name in MODEL_FILES:
            with suppress(OSError):
                stat = (self._config.model_directory / name).stat()
                states.append((name, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        return hashlib.sha256(repr(states).encode()).hexdigest()

    def _load_model(self, signature: str) -> ServedModel | None:
        """Return None if the files changed while they were copied."""
        directory, snapshot = self._config.model_directory, self._snapshot_root / signature
        self._snapshot_root.mkdir(exist_ok=True)
        with lock_directory(self._snapshot_root):
            if not snapshot.exists() and not self._create_snapshot(snapshot):
                return None
            try:
                artifact = load_artifact(snapshot, model_class=self._config.model_class)
            except SocialrecError as error:
                raise SocialrecError(str(error).replace(str(snapshot), str(directory))) from error
            version = hashlib.sha256((snapshot / METADATA_FILE).read_bytes()).hexdigest()[:16]
        return _warm_model(QueryHandler(artifact), version)

    def _create_snapshot(self, snapshot: Path) -> bool:
        """Delete the earlier snapshots, whose mappings stay valid, and copy the model's files."""
        for earlier_snapshot in self._snapshot_root.iterdir():
            shutil.rmtree(earlier_snapshot, ignore_errors=True)
        (staged := snapshot.with_suffix(".partial")).mkdir()
        for name in MODEL_FILES:
            with suppress(FileNotFoundError, NotADirectoryError):
                shutil.copyfile(self._config.model_directory / name, staged / name)
        if is_consistent := self._compute_signature() == snapshot.name:
            staged.rename(snapshot)
        return is_consistent


def _warm_model(handler: QueryHandler, version: str) -> ServedModel:
    """Run each kind of query for a typical user, which loads its kernels and features."""
    by_history_length = np.argsort(handler.fitted.dataset.by_user.degree[1:]) + 1
    user = handler.users.list_ids(by_history_length[len(by_history_length) // 2 :][:1])
    item = handler.items.list_ids(slice(1, 2))
    reads_profiles = isinstance(handler.fitted.model, ProfileScorer)
    handler.recommend_items(user, 1, explain=True)
    if reads_profiles:
        handler.recommend_items(None, 1, history=item, trust=user)
    handler.find_similar_items(item, 1)
    handler.recommend_followees(user, 1)
    with suppress(SocialrecError):  # a model that only ranks
        predict_columns(handler.fitted, *np.ones((2, 1), np.int32))
    seconds = min(timeit.Timer(lambda: handler.recommend_items(user, 10)).repeat(3, 1))
    return ServedModel(handler, version, seconds < MAX_INLINE_SECONDS, reads_profiles)
