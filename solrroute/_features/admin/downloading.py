"""`Admin.download_configset`."""

import os
from pathlib import Path

from solrroute._engine.job import Job
from solrroute._features.admin import operations, znodes
from solrroute.errors import ConfigurationError, RejectedError


def download_configset(job: Job, /, name: str, path: str | os.PathLike[str]) -> None:
    """Save a configset's files in a new or empty folder, which `upload_configset` takes."""
    if (folder := Path(path).resolve()).exists() and not (
        folder.is_dir() and not any(folder.iterdir())
    ):
        raise ConfigurationError(f"{path} exists, and is no empty folder.")
    if name not in job.run(operations.configsets, ""):
        raise RejectedError(f"There is no configset {name!r}.", 404)
    files = {
        (folder / n).resolve(): data
        for n, data in znodes.files_below(job, f"/configs/{name}").items()
    }
    if outside := [file for file in files if not file.is_relative_to(folder)]:
        raise ConfigurationError(
            f"A file of {name!r} would be saved outside the folder: {outside[0]}"
        )
    for file, data in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
