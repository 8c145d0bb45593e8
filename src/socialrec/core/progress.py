"""Progress bars."""

import threading

from tqdm import tqdm


class ProgressBar(tqdm):
    """tqdm without its multiprocessing lock.

    Creating that lock sets the program's start method, and SIGTERM would leak its semaphore.
    """

    monitor_interval = 0  # the monitor thread could hold the lock during a fork


ProgressBar.set_lock(threading.RLock())
