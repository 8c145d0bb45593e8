"""Training in real processes, on loopback."""

import ipaddress
import os
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack, contextmanager

import psutil
import pytest
import torch
from safetensors.torch import load_file

from socialrec.core.errors import DivergenceError, SocialrecError
from socialrec.core.files import read_json
from socialrec.persistence.artifact import load_artifact
from socialrec.workflow.training import train_model
from socialrec.workflow.training_data import read_training_data
from socialrec.workflow.workers import call_in_workers, run_workers
from tests.processes import PACKAGE, ROOT, run_python, start_python, wait_until
from tests.specs import create_fast_spec
from tests.workflow.prepared import run_data_stages
from tests.workflow.worker import CASES, exit_in_last_worker, raise_in_last_worker, take_first_step

SMALL = {"demo.users": 150, "demo.items": 100, "demo.ratings": 2500, "demo.links": 500}
TRAIN_STAGE = """
    import sys
    from pathlib import Path
    from socialrec.core.console import configure_console
    from socialrec.workflow.params import Params, parse_assignments
    from socialrec.workflow.stages import STAGES, StageDirectories

    params = Params(parse_assignments(["model.d=8", "train.device=cpu", *sys.argv[4:]]))
    with configure_console():
        STAGES["train"](params, StageDirectories(*map(Path, sys.argv[1:4])))
"""
TORCHRUN = """
    import socket, sys
    from torch.distributed import TCPStore, run

    port, rank, *command = sys.argv[1:]
    if rank == "0":
        # torchrun's store would listen on every interface. It reuses this one, on loopback.
        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        options = {"wait_for_workers": False, "master_listen_fd": listener.detach()}
        store = TCPStore("127.0.0.1", port, is_master=True, multi_tenant=True, **options)
        print(port, flush=True)
    master = "--master-addr=127.0.0.1", f"--master-port={port}"
    nodes = "--nnodes=2", f"--node-rank={rank}"
    run.main([*master, *nodes, "--no-python", sys.executable, *command])
"""
CUSTOM_MODEL = """
import torch
from socialrec.core.config import ModelConfig
from socialrec.models.torch_model import TorchModel

class ItemMeans(TorchModel):
    config_class = ModelConfig

    def build_layers(self):
        self.means = torch.nn.Parameter(torch.zeros(self.dataset.item_count))

    def forward(self, user, item, step):
        return self.means[item]
"""
UNGUARDED_SCRIPT = """
import signal, sys, numpy, socialrec

def get_handlers():
    return [signal.getsignal(number) for number in signal.valid_signals()]

print("started")
signal.signal(signal.SIGHUP, print)
handlers, predictions = get_handlers(), []
for worker_count in (1, 2):
    settings = {"model.name": "item_means:ItemMeans", "train.workers": worker_count}
    settings |= {"train.epochs": 2, "train.device": "cpu"}
    model = socialrec.fit(sys.argv[1], settings=settings)
    predictions.append(model.predict("u1", [f"i{index}" for index in range(1, 20)]))
assert predictions[0].std() > 0.005
numpy.testing.assert_allclose(*predictions, atol=1e-4)
assert get_handlers() == handlers
"""


@pytest.fixture(scope="module")
def step_directory(tmp_path_factory):
    """With three workers, two share the nodes of one half of an SR-BS step."""
    directory = tmp_path_factory.mktemp("steps")
    assert run_workers(3, "-m", "tests.workflow.worker", str(directory))
    return directory


@pytest.fixture
def directories(tmp_path):
    return run_data_stages(SMALL, tmp_path)


def has_checkpoint(directories):
    return any(directories.checkpoints.glob("[!.]*.safetensors"))


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def get_validation_errors(artifact):
    return [epoch.validation_metric for epoch in artifact.result.history]


@pytest.mark.parametrize("case", CASES)
def test_a_distributed_step_equals_the_step_of_one_process(case, step_directory):
    actual, other_rank = (load_file(step_directory / f"{case} {rank}") for rank in (0, 1))
    torch.testing.assert_close(actual, other_rank, atol=0, rtol=0)
    reference = take_first_step(case)
    assert reference["gradient 0"].max() > 1e-3
    for key, expected in reference.items():
        if key.startswith(("gradient", "loss")):
            torch.testing.assert_close(actual[key], expected, atol=1e-6, rtol=1e-3)
        else:  # RMSprop amplifies a gradient that is only rounding error, so a few weights differ
            assert ((actual[key] - expected).abs() > 2e-4).sum() <= 0.02 * expected.numel() + 2, key


def test_every_worker_refuses_to_train_when_one_has_other_inputs(step_directory):
    for rank in range(3):
        assert "the machines differ" in read_json(step_directory / f"error {rank}")


def test_workers_and_their_parent_listen_only_on_loopback(step_directory):
    paths = step_directory.glob("addresses *")
    addresses = [address for path in paths for address in read_json(path)]
    assert addresses
    assert all(ipaddress.ip_address(address).is_loopback for address in addresses)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_the_parent_stops_the_workers(signal_number, directories, tmp_path):
    (temporary_directory := tmp_path / "temporary").mkdir()
    settings = "model.name=neumf", "train.workers=2", "train.epochs=99999", "train.patience=99999"
    with start_python(TRAIN_STAGE, *directories, *settings, TMPDIR=temporary_directory) as process:
        try:
            wait_until(lambda: has_checkpoint(directories))
            workers = psutil.Process(process.pid).children()
        finally:
            process.send_signal(signal_number)
    assert (process.returncode, len(workers)) == (-signal_number, 2)
    if signal_number == signal.SIGKILL:
        wait_until(lambda: not any(map(is_running, workers)), timeout=30)
    else:
        assert not any(map(is_running, workers))
        assert list(temporary_directory.iterdir()) == []
    assert [path.suffix for path in directories.checkpoints.iterdir()] == [".safetensors"]
    assert not (directories.artifacts / "train").exists()


def test_divergence_in_the_workers_keeps_its_type_and_message(directories):
    spec = create_fast_spec("neumf", lr=1e20, workers=2)
    with pytest.raises(DivergenceError, match=r"lower train\.lr$"):
        train_model(read_training_data(directories.artifacts), spec)


def test_an_exception_in_one_worker_is_raised_with_its_traceback(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(KeyError) as raised:
        call_in_workers(2, raise_in_last_worker, KeyError("key"))
    assert raised.value.args == ("key",)
    assert "raise_in_last_worker" in raised.value.__notes__[0]
    assert capfd.readouterr().err == ""
    assert list(tmp_path.iterdir()) == []


def test_a_closed_connection_is_reported_as_a_dead_worker():
    with pytest.raises(SocialrecError, match="worker died"):
        call_in_workers(2, exit_in_last_worker)


def test_a_script_without_a_main_guard_trains_its_own_model_class(tmp_path):
    (tmp_path / "item_means.py").write_text(CUSTOM_MODEL)
    (script := tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    command = sys.executable, script, ROOT / "examples" / "ratings.csv"
    environment = os.environ | {"PYTHONPATH": str(PACKAGE.parent)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stdout) == (0, "started\n"), result.stderr


def test_a_model_without_torch_ignores_workers():
    source = """
        import sys, socialrec

        socialrec.fit(sys.argv[1], settings={"model.name": "bias", "train.workers": 2})
        assert "torch" not in sys.modules
    """
    run_python(source, ROOT / "examples" / "ratings.csv")


@contextmanager
def start_nodes(nodes, *settings):
    """Yield a torchrun process for the stage directories of each of `nodes`."""
    with ExitStack() as stack:
        launchers, port = [], 0
        for rank, directories in enumerate(nodes):
            command = "-c", textwrap.dedent(TRAIN_STAGE), *directories, *settings
            loopback = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
            launchers.append(
                stack.enter_context(start_python(TORCHRUN, port, rank, *command, **loopback))
            )
            stack.callback(launchers[-1].terminate)
            port = port or int(launchers[0].stdout.readline())
        yield launchers


def test_two_torchrun_nodes_equal_one_process_after_a_worker_is_killed(tmp_path):
    nodes = [run_data_stages(SMALL, tmp_path / str(rank)) for rank in (0, 1)]
    settings = "model.name=sr-bs", "train.epochs=5", "train.patience=5", "train.batch_size=128"
    with start_nodes(nodes, *settings) as launchers:
        wait_until(lambda: has_checkpoint(nodes[0]) or launchers[0].poll() is not None)
        (worker,) = psutil.Process(launchers[1].pid).children()
        worker.kill()
        for launcher in launchers:
            launcher.communicate(timeout=120)
            assert launcher.returncode == 1
    assert not (nodes[0].artifacts / "train").exists()

    with start_nodes(nodes, *settings) as launchers:
        logs = [launcher.communicate(timeout=300)[1] for launcher in launchers]
    assert [launcher.returncode for launcher in launchers] == [0, 0], logs
    assert ["resuming after epoch" in log for log in logs] == [True, False]
    assert not (nodes[1].artifacts / "train").exists()
    assert not any(node.checkpoints.exists() for node in nodes)
    artifact = load_artifact(nodes[0].artifacts / "train")
    reference = train_model(read_training_data(nodes[0].artifacts), artifact.fitted.spec)
    assert get_validation_errors(artifact) == pytest.approx(
        get_validation_errors(reference), abs=1e-4
    )
