"""Fetch a file into the cache, with a progress bar on a terminal."""

from pathlib import Path

from frugalfed.core.notices import log


class _Bar:
    """The part of tqdm's interface that Pooch calls, on a Rich bar."""

    def __init__(self, name: str) -> None:
        from rich.console import Console
        from rich.progress import DownloadColumn, Progress

        console = Console(stderr=True)
        self.total = 0
        self.progress = Progress(
            *Progress.get_default_columns(),
            DownloadColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self._task = self.progress.add_task(name, total=None)

    def update(self, count: int) -> None:
        self.progress.update(self._task, advance=count, total=self.total or None)

    def reset(self) -> None:
        self.progress.reset(self._task)

    def close(self) -> None:
        self.progress.stop()


def download(url: str, target: Path) -> None:
    """Write `url` to `target`. The caller verifies it, since the checksums are of unpacked bytes."""
    import pooch

    log.info("Downloading %s", url)
    bar = _Bar(url.rsplit("/", 1)[-1])
    with bar.progress:
        pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 16, timeout=20)(url, str(target), None)
