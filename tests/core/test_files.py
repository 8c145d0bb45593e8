"""Atomic outputs: permissions, concurrent access, signals and full disks."""

import errno
import os
import signal
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from socialrec import SocialrecError
from socialrec.core import files, replacement
from socialrec.core.cleanup import remove_tree
from tests.processes import run_python, start_python, wait_until

NAMES = "first", "second", "nested/third"
BLOCKED_WRITER = """
    import os, signal, sys, threading, time
    from pathlib import Path
    from socialrec.core import files

    def write_output():
        with files.create_temporary_directory() as temporary:
            (temporary / "ratings").write_text("private")
            with files.write_directory_atomically(Path(sys.argv[1])) as staged:
                (staged / "first").write_text("new")
                print("ready", flush=True)
                for _ in range(12_000):  # one long sleep can miss a signal at its start
                    time.sleep(0.01)

    if sys.argv[2] == "exiting handler":
        signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
    if sys.argv[2] == "raising handler":
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    threading.Thread(target=write_output).start() if sys.argv[2] == "thread" else write_output()
"""


def write_version(directory, text, names=NAMES):
    with files.write_directory_atomically(directory) as staged:
        (staged / "nested").mkdir()
        for name in names:
            (staged / name).write_text(text)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture(params=["atomic exchange", "two renames"])
def replacement_method(request, monkeypatch):
    if request.param == "two renames":
        monkeypatch.setattr(replacement, "_exchange_paths", lambda *_: False)


@pytest.fixture
def directories(tmp_path, monkeypatch):
    """An existing output, and the temporary directory."""
    output, temporary = tmp_path / "parent" / "output", tmp_path / "temporary"
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    write_version(output, "old")
    return output, temporary


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o400])
def test_a_rewritten_file_keeps_its_mode_and_is_private_until_then(mode, tmp_path):
    files.write_text(path := tmp_path / "out.csv", "old")
    path.chmod(mode)
    os.utime(path, (0, 0))
    with files.write_file_atomically(path) as staged:
        staged.write_text("new")
        assert get_mode(staged.parent) == 0o700
    assert (path.read_text(), get_mode(path)) == ("new", mode)
    assert path.stat().st_mtime > 0
    assert list(tmp_path.iterdir()) == [path]


def test_a_rewritten_directory_keeps_every_mode(tmp_path, replacement_method):
    write_version(output := tmp_path / "output", "old")
    modes = {".": 0o750, "nested": 0o500, "first": 0o600, "second": 0o664, NAMES[2]: 0o640}
    for name, mode in modes.items():
        (output / name).chmod(mode)
    write_version(output, "new", [*NAMES, "added"])
    assert {name: get_mode(output / name) for name in modes} == modes
    assert get_mode(output / "added") == 0o600
    assert list(tmp_path.iterdir()) == [output]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change a file's owner")
def test_a_rewritten_file_keeps_its_owner_and_group(tmp_path):
    files.write_text(path := tmp_path / "out.csv", "old")
    os.chown(path, 1234, 5678)
    files.write_text(path, "new")
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_a_new_output_follows_the_umask(tmp_path):
    write_version(tmp_path / "output", "new")
    (tmp_path / "directory").mkdir()
    (tmp_path / "file").touch()
    assert get_mode(tmp_path / "output") == get_mode(tmp_path / "directory")
    assert get_mode(tmp_path / "output" / "first") == get_mode(tmp_path / "file")


def test_racing_writers_and_a_reader_see_only_complete_versions(tmp_path, replacement_method):
    write_version(output := tmp_path / "output", "initial")

    def write_repeatedly(writer_index):
        for version in range(40):
            try:
                write_version(output, f"{writer_index}.{version}")
            except SocialrecError:
                assert replacement._exchange_paths.__name__ == "<lambda>"  # two renames can collide

    def read_version():
        with replacement.open_snapshot(output, NAMES) as opened:
            (text,) = {opened[name].read() for name in NAMES}
        return text

    versions = set()
    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(write_repeatedly, index) for index in range(2)]
        while not all(writer.done() for writer in writers):
            versions.add(read_version())
    assert [writer.exception() for writer in writers] == [None, None]
    assert len(versions) > 2
    assert read_version() != b"initial"
    assert list(tmp_path.iterdir()) == [output]


def test_a_failed_second_rename_restores_the_previous_version(directories, monkeypatch):
    output, _ = directories
    monkeypatch.setattr(replacement, "_exchange_paths", lambda staged, _: remove_tree(staged))
    with pytest.raises(SocialrecError, match="cannot write"):
        write_version(output, "new")
    assert (output / "first").read_text() == "old"
    assert list(output.parent.iterdir()) == [output]


@pytest.mark.parametrize(
    ("context", "signal_number", "expected_code"),
    [
        ("main thread", signal.SIGTERM, -signal.SIGTERM),
        ("main thread", signal.SIGINT, -signal.SIGINT),
        ("thread", signal.SIGTERM, -signal.SIGTERM),
        ("exiting handler", signal.SIGTERM, 7),
        ("raising handler", signal.SIGTERM, 7),
    ],
)
def test_a_signal_leaves_only_the_previous_version(
    context, signal_number, expected_code, directories
):
    output, temporary = directories
    with start_python(BLOCKED_WRITER, output, context) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal_number)
        process.communicate()  # a watchdog holds the pipes until it has finished
    assert process.returncode == expected_code
    assert (output / "first").read_text() == "old"
    assert [*output.parent.iterdir(), *temporary.iterdir()] == [output]


def test_the_next_run_removes_what_sigkill_left_but_not_a_live_directory(directories):
    output, temporary = directories

    def count_scratch_directories():
        with files.create_temporary_directory():
            write_version(output, "new")
        return len(list(output.parent.iterdir())) - 1, len(list(temporary.iterdir()))

    with start_python(BLOCKED_WRITER, output, "main thread") as process:
        assert process.stdout.readline() == "ready\n"
        counts_while_alive = count_scratch_directories()
        process.kill()
    assert counts_while_alive == (1, 1)
    wait_until(lambda: count_scratch_directories() == (0, 0), timeout=1)


def test_terminating_a_forked_child_keeps_the_parents_directory():
    run_python("""
        import os, signal
        from socialrec.core.files import create_temporary_directory

        with create_temporary_directory() as directory:
            if os.fork() == 0:
                signal.raise_signal(signal.SIGTERM)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGTERM
            assert directory.is_dir()
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    """)


def test_a_failed_write_removes_the_parents_that_it_created(tmp_path):
    with pytest.raises(KeyError), files.write_file_atomically(tmp_path / "a" / "b" / "out.csv"):
        raise KeyError
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("check", [files.check_writable, files.check_replaceable])
@pytest.mark.parametrize("name", ["file/out", "file/a/out", "x" * 300, "fifo", "loop"])
def test_an_unwritable_path_is_refused(check, name, tmp_path):
    (tmp_path / "file").touch()
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(SocialrecError, match=f"cannot write .*{name}: "):
        check(tmp_path / name)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_read_only_directory_is_refused():
    with pytest.raises(SocialrecError, match="cannot write /proc/models/out: "):
        files.check_replaceable(Path("/proc/models/out"))


def test_checking_a_writable_path_creates_nothing(tmp_path):
    files.check_writable(tmp_path / "a" / "b" / "out.csv")
    files.check_replaceable(tmp_path / "a" / "model")
    assert list(tmp_path.iterdir()) == []


def test_the_longest_file_name_can_be_written(tmp_path):
    files.write_text(path := tmp_path / ("x" * 255), "text")
    assert path.read_text() == "text"


@pytest.mark.parametrize(
    "error",
    [OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), Exception("No space left on device (28)")],
)
def test_a_full_disk_names_the_requested_output(error, directories):
    output, temporary = directories
    with (
        pytest.raises(SocialrecError) as raised,
        files.create_temporary_directory(),
        files.write_directory_atomically(output) as staged,
        files.write_file_atomically(staged / "first"),
    ):
        raise error
    assert str(raised.value) == f"cannot write {output}: No space left on device"
    assert [*output.parent.iterdir(), *temporary.iterdir()] == [output]
