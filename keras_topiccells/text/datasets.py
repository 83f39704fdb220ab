"""Public data sets by name: read from a directory, or downloaded once into a cache.

RNNLG's four domains are by Wen et al. (2015, 2016), under Apache-2.0. E2E is by Novikova, Dušek
and Rieser (2017), under CC BY-SA 4.0.
"""

import os
import sys
from hashlib import sha256
from pathlib import Path

from keras_topiccells import checks, paths

SPLITS = ("train", "valid", "test")
RNNLG_DOMAINS = ("restaurant", "hotel", "laptop", "tv")
NAMES = (*RNNLG_DOMAINS, "e2e")
_HOST = "https://raw.githubusercontent.com"
_RNNLG_COMMIT = "shawnwun/RNNLG/61ac6fd1304c9dcf29ea894452e685652718f6f8"
_E2E_COMMIT = "tuetschek/e2e-dataset/ab0d967dd5729ce455ef14ba9ffafc456a335264"
_E2E_FILES = ("trainset.csv", "devset.csv", "testset_w_refs.csv")
_MAX_BYTES = 20_000_000  # twice the largest file
_TIMEOUT_SECONDS = 30

# SHA-256, in the order of `SPLITS`.
_CHECKSUMS = {
    "restaurant": (
        "c59ea956404dc4512a430a06c48412a9bde72c30bd92a78e649312c9075f2fca",
        "4061af548f50fc1a5ed63c5763b021e08a1b167919fcbceccbba40e4a696801d",
        "e52a84edf121d46a0cbfec66a211f24ccc3e2dd4043317639200904a206c3f9b",
    ),
    "hotel": (
        "f933b294fcd32d401602abb39d22bc6a360946672132c2b2079e95ccc2e46f9d",
        "d8ce28f0e4e7e108f349153a7d8f7f72010ce97f2c4de633fe9b5b38cab86108",
        "4d0b6dc1da1efd4aabec39a45815aac5f0251c636a6a4a7a51cc2f70cec819b3",
    ),
    "laptop": (
        "4e715edeb1a4f70c859b681f18e1798b92d82ca685d65cfaf25c467243b5f409",
        "00d4f13ce2c0661188479463355c244dcf7f9cc27ce2d99dc1029823e9ad6843",
        "787237205d301f574d3642e76766f4b6a5d91851a17d0faaf0b68c52daa9944b",
    ),
    "tv": (
        "61f102e332eaba7ffff6f084b4a8029dee41a85238f26a3361221879ba411ded",
        "f8ec70310478835e825015f3d07a569daffb3bc5f5edefa613f497804d0ce6c8",
        "06cc6aeef5062c3459c68d7a866b79b2579e1f24b1be52f1bde44767cedd3b00",
    ),
    "e2e": (
        "f27d48df45815288ab15619d47a79028c300fbb7f42e373668aba0b98c1d57c6",
        "fc26b78cdb849c80545f513b223d1e051138b43882eeb79e3eb153e689c864f9",
        "edc8db685e39bb9824d5bd70c18b1c9b0412d14b527aa960e2d1c8251ee15ccd",
    ),
}
# The directory in RNNLG's repository, and the SHA-256.
_RNNLG_TABLES = {
    "detect.pair": ("resource", "c2cba4ed7287ff0c937f87256b90da165ef2fda020364e50328880ba19991e07"),
    "feat_template.txt": (
        "resource",
        "182d2552f0e7453d569b7e7070f64e673f9b4e78f2cc4af921b7fcd97e201071",
    ),
    "mapping.pair": (
        "utils/nlp",
        "b3a8043971c0e0338820533308b6e1018e08a7b1b96a34ca583c9e8ecbf40d37",
    ),
}


def dataset_path(name: str, split: str = "train", folder: str | os.PathLike | None = None) -> Path:
    """Return the file of one split of a public data set.

    Args:
        name: "restaurant", "hotel", "laptop", "tv" or "e2e".
        split: "train", "valid" or "test".
        folder: a directory to read the file from, instead of downloading it. It may hold the file
            itself, be a clone of the authors' repository, or have the layout of the cache
            (`rnnlg/hotel/`, `e2e/`). The cache is `$TOPICCELLS_CACHE`, by default
            `~/.keras/datasets/topiccells`.
    """
    checks.check_choice("name", name, NAMES)
    index = SPLITS.index(checks.check_choice("split", split, SPLITS))
    if name == "e2e":
        cache_path, remote_path = f"e2e/{_E2E_FILES[index]}", f"{_E2E_COMMIT}/{_E2E_FILES[index]}"
    else:
        cache_path, remote_path = (
            f"rnnlg/{name}/{split}.json",
            f"{_RNNLG_COMMIT}/data/original/{name}/{split}.json",
        )
    return _fetch_file(cache_path, remote_path, _CHECKSUMS[name][index], folder)


def demo_path(name: str) -> Path:
    """Return the small model-written corpus of "acts" or of "topics" that the package includes."""
    name = checks.check_choice("name", name, ("acts", "topics"))
    return Path(__file__).parents[1] / "demo" / f"{name}.jsonl"


def fetch_rnnlg_table(name: str, directory: str | os.PathLike | None = None) -> Path:
    """Return a table of RNNLG's scoring protocol. `directory` is the `folder` of `dataset_path`."""
    parent, checksum = _RNNLG_TABLES[name]
    return _fetch_file(f"rnnlg/{name}", f"{_RNNLG_COMMIT}/{parent}/{name}", checksum, directory)


def _fetch_file(
    cache_path: str, remote_path: str, checksum: str, directory: str | os.PathLike | None
) -> Path:
    if directory is None:
        cache = os.environ.get("TOPICCELLS_CACHE") or "~/.keras/datasets/topiccells"
        path = Path(os.path.expanduser(cache), cache_path)
        if not (path.is_file() and sha256(path.read_bytes()).hexdigest() == checksum):
            _download_file(f"{_HOST}/{remote_path}", checksum, path)
        return path
    candidates = (
        Path(os.path.expanduser(directory), *parts[start:])
        for parts in (cache_path.split("/"), remote_path.split("/"))
        for start in range(len(parts))
    )
    if not (match := next(filter(Path.is_file, candidates), None)):
        raise FileNotFoundError(
            f"{directory} has no {cache_path}. Get it from {_HOST}/{remote_path}"
        )
    # All RNNLG domains use the same file names, so only the checksum identifies a file.
    if sha256(match.read_bytes()).hexdigest() != checksum:
        raise ValueError(
            f"{match} is not the published {cache_path}: its checksum differs. "
            "To use it anyway, pass its path instead of the data set's name."
        )
    return match


def _download_file(url: str, checksum: str, path: Path) -> None:
    # These are imported on demand, to keep start-up fast.
    from http.client import HTTPException
    from urllib.request import urlopen

    path.parent.mkdir(parents=True, exist_ok=True)
    print(f"Downloading {url}", file=sys.stderr)
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            content = response.read(_MAX_BYTES)
    except (OSError, HTTPException) as error:
        raise OSError(
            f"Could not download {url} ({error}). Try again, or put the file in a directory and "
            "pass that as `folder`."
        ) from None
    if sha256(content).hexdigest() != checksum:
        raise OSError(f"The download of {url} has the wrong checksum and was discarded. Try again.")
    with paths.write_atomically(path) as file:
        file.write(content)
