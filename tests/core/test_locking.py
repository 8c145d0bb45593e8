import time
from concurrent.futures import ThreadPoolExecutor

from socialrec.core.files import write_directory_atomically
from socialrec.core.locking import lock_directory


def test_no_change_is_lost_while_the_locked_directory_is_replaced(tmp_path):
    directory = tmp_path / "counter"

    def write_count(count):
        with write_directory_atomically(directory) as staged:
            (staged / "count").write_text(str(count))

    def increment_count(_):
        with lock_directory(directory):
            count = int((directory / "count").read_text())
            time.sleep(0.002)
            write_count(count + 1)

    write_count(0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_count, range(20)))
    assert (directory / "count").read_text() == "20"
