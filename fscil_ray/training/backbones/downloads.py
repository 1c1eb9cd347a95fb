"""Published weights: found on this machine, or downloaded once."""

import logging
import shutil
from pathlib import Path

import huggingface_hub as hub  # which loads each of its parts on first use

from fscil_ray.common.files import atomic
from fscil_ray.errors import UserError
from fscil_ray.storage.cache.cache_folder import Cache

FILE_NAME = "model.safetensors"

log = logging.getLogger(__name__)


def published_weights(name: str, repository: str | None, cache: Cache) -> Path:
    """Returns the file of a backbone's published weights, downloading it if need be."""
    if not repository:
        raise UserError(
            f"{name} has no pretrained weights on the model hub. Give a file with "
            "--set pretrained=FILE, or train from random weights with --set pretrained=false."
        )
    if (fetched := _fetched(repository, cache)).is_file():
        return fetched
    # hf_hub_download contacts the hub even with local_files_only.
    if isinstance(downloaded := hub.try_to_load_from_cache(repository, FILE_NAME), str):
        return Path(downloaded)
    log.info(f"Downloading the weights of {name}.")
    try:
        # Without a network this fails at once, where the download would retry for half a minute.
        # The hub's limit for metadata may be set too large for a socket, to mean none.
        url, seconds = hub.hf_hub_url(repository, FILE_NAME), hub.constants.HF_HUB_DOWNLOAD_TIMEOUT
        hub.get_hf_file_metadata(url, timeout=seconds)
        return Path(hub.hf_hub_download(repository, FILE_NAME))
    except Exception as error:  # offline, refused, or missing from the hub
        raise UserError(
            f"Cannot download the weights of {name} ({type(error).__name__}). On a machine with "
            f"network access, run 'fscil fetch {name}' or download\n"
            f"  https://huggingface.co/{repository}/resolve/main/{FILE_NAME}\n"
            f"Then put that file here, as\n  {fetched}"
        ) from error


def keep_published_weights(name: str, repository: str, cache: Cache) -> Path:
    """Puts a backbone's published weights where they last, and returns the file.

    In a folder of the cache that is never evicted, and can be copied to other machines.
    """
    source, kept = published_weights(name, repository, cache), _fetched(repository, cache)
    if source != kept:
        with atomic(kept) as draft:
            shutil.copyfile(source, draft)
    return kept


def _fetched(repository: str, cache: Cache) -> Path:
    return cache.root / "pretrained" / f"{repository.rpartition('/')[2]}.safetensors"
