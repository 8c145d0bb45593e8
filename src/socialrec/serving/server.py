"""The server's processes. Workers are forked after loading, and share the model and code."""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess

from socialrec.core.errors import SocialrecError
from socialrec.core.files import create_temporary_directory
from socialrec.serving.config import ServerConfig

log = logging.getLogger(__name__)

STOP_SIGNALS = signal.SIGTERM, signal.SIGINT
SHUTDOWN_TIMEOUT_SECONDS = 60
KEEP_ALIVE_SECONDS = 75
"""Above the idle timeout of common load balancers, which would otherwise reuse a closed socket."""
SUPERVISION_INTERVAL_SECONDS = 0.2


def run_server(config: ServerConfig) -> None:
    """Serve until SIGTERM or SIGINT, and return once the requests in progress are answered."""
    with _bind_socket(config) as listener, create_temporary_directory() as directory:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(directory)  # read on import
        import uvicorn

        from socialrec.serving.app import create_app
        from socialrec.serving.store import ModelStore

        for package in ("api", "recommend"):  # no warnings of unseen ids, and no progress bars
            logging.getLogger(f"socialrec.{package}").setLevel(logging.ERROR)
        store = ModelStore(config, directory / "snapshots")
        server_config = uvicorn.Config(
            create_app(config, store),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        server_config.load()
        server = uvicorn.Server(server_config)

        def run_worker() -> None:
            store.refresh_model()  # a restarted worker inherits the model of the server's start
            threading.Thread(target=store.watch_directory, daemon=True).start()
            server.run([listener])

        # uvicorn raises a signal again after its shutdown. This handler lets the cleanup run.
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, lambda *_: setattr(server, "should_exit", True))
        gc.freeze()  # a collection would write to every shared page
        listener.listen(server_config.backlog)
        host, port = listener.getsockname()[:2]
        log.info("listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        if config.worker_count == 1:
            run_worker()
        else:
            _supervise_workers(
                run_worker, config.worker_count, listener, lambda: server.should_exit
            )


def _bind_socket(config: ServerConfig) -> socket.socket:
    host = "127.0.0.1" if config.host == "localhost" else config.host
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    if os.name == "posix":
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    try:
        listener.bind((host, config.port))
    except OSError as error:
        listener.close()
        raise SocialrecError(f"cannot listen on {host}, port {config.port}: {error}") from error
    return listener


def _supervise_workers(
    run_worker: Callable[[], None],
    worker_count: int,
    listener: socket.socket,
    should_exit: Callable[[], bool],
) -> None:
    """Keep `worker_count` workers running until `should_exit`, and then wait for them to finish."""
    supervisor_id = os.getpid()

    def stop_if_orphaned() -> None:
        while os.getppid() == supervisor_id:
            time.sleep(SUPERVISION_INTERVAL_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    def run_supervised_worker() -> None:
        threading.Thread(target=stop_if_orphaned, daemon=True).start()
        run_worker()

    workers: list[BaseProcess] = []
    try:
        while not should_exit():
            for worker in [worker for worker in workers if not worker.is_alive()]:
                log.error("worker %s exited with code %s; restarting", worker.pid, worker.exitcode)
                workers.remove(worker)
            while len(workers) < worker_count:
                worker = multiprocessing.get_context("fork").Process(target=run_supervised_worker)
                worker.start()
                workers.append(worker)
            time.sleep(SUPERVISION_INTERVAL_SECONDS)
    finally:
        listener.close()
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join()
