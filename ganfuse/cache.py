"""Where results that can be made again are kept between runs."""

import os
from pathlib import Path


def cache_dir(name: str) -> Path:
    """A folder under $GANFUSE_CACHE, or else under the user's cache. It is created."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("GANFUSE_CACHE") or home / "ganfuse") / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
