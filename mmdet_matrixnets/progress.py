"""The progress bar of every command."""

from tqdm import tqdm


class ProgressBar(tqdm):
    """``tqdm`` without its monitoring thread, which would outlive the call that started it."""

    monitor_interval = 0
