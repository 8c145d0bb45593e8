"""The checkpoint files of one run, which outlive a failure and are deleted on success."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from socialrec.workflow.workers import is_main_process


@dataclass(frozen=True)
class CheckpointStore:
    directory: Path
    """Other runs may use it at the same time."""
    paths: list[Path] = field(default_factory=list)

    def register_path(self, training_key: str) -> Path:
        self.paths.append(self.directory / f"{training_key}.safetensors")
        return self.paths[-1]


@contextmanager
def open_checkpoints(directory: Path | None) -> Iterator[CheckpointStore | None]:
    """Yield the store for `train_model`. Save the model inside the block."""
    store = CheckpointStore(directory) if directory else None
    yield store
    if store and is_main_process():
        for path in store.paths:
            path.unlink(missing_ok=True)
        with suppress(OSError):  # it is not empty while another run has a checkpoint there
            store.directory.rmdir()
