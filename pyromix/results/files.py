"""Saved files: a record under a format number, written atomically and checked when read."""

import io
import os
import pathlib
import uuid
import zipfile
from typing import Any

import torch

from pyromix.results import records

# Format 1 lacks `Schema.classes` and `Categories.dtype`, whose defaults apply. Format 3 adds the
# kinds `ShapeWishart`, `Embedding` and `TransformedDistribution`, and `outlier_components`.
FORMAT = 3
Path = str | os.PathLike[str]


def write(record: dict[str, Any], path: Path) -> None:
    """Replace the file at `path`. A crash leaves the old one or the new one, never a part."""
    content = {"pyromix_format": FORMAT, "record": records.to_plain(record)}
    target = pathlib.Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {os.fspath(path)}: its directory does not exist.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot save {os.fspath(path)}: it is a directory or a device.")
    buffer = io.BytesIO()  # torch would report a failed write as a RuntimeError, with no cause
    torch.save(content, buffer)
    draft = target.with_name(f".pyromix-{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            file.write(buffer.getbuffer())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def read(path: Path, device: Any) -> dict[str, Any]:
    """The record in a file, with its tensors on `device`."""
    name = os.fspath(path)
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:  # torch does not check the checksums
                if archive.testzip() is not None:
                    raise zipfile.BadZipFile
            file.seek(0)
            content = torch.load(file, map_location="cpu", weights_only=True)
            version = int(content["pyromix_format"])
        except Exception as error:  # damage shows as almost any error, in zipfile, pickle or torch
            raise ValueError(f"{name} is damaged, or is not a file that pyromix saved.") from error
    if version > FORMAT:
        raise ValueError(
            f"{name} has format {version}, but this pyromix reads up to {FORMAT}. Upgrade pyromix."
        )
    try:
        return records.from_plain(content["record"], torch.device(device))
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{name} is damaged, or holds a family that is not imported: {error}."
        ) from error
