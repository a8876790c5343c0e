"""Save and load fitted estimators. A file is a NumPy archive: one JSON document, and the arrays that it names."""

import functools
import json
import os
import shutil
import uuid
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hazax.checks import check_flag
from hazax.data.formula import SurvivalFormula
from hazax.errors import ModelFileError
from hazax.estimators.result import Setting
from hazax.interop.exchange import Home
from hazax.saving.encoding import Encoder, decode
from hazax.saving.migrations import upgraded
from hazax.saving.privacy import without_rows
from hazax.saving.schema import ESTIMATORS, VERSION
from hazax.saving.trust import unknown_code

_DOCUMENT = "hazax"
_MOST_GROWTH = 64 * 2**20  # bytes, beyond the size of the file; `save` does not compress


def _for_file(record: Any, intervals: bool) -> Any:
    """Free of this machine's devices and, without `intervals`, of what could reveal a row."""
    if isinstance(record, Setting):
        return record._replace(home=Home(), effective_device="cpu")
    if isinstance(record, SurvivalFormula) and (code := unknown_code(record)):
        warnings.warn(f"{code!r} is not a known transform, so load will need trusted=True.", stacklevel=1)
    return record if intervals else without_rows(record)


def save(model: Any, path: str | os.PathLike[str], *, intervals: bool = False) -> None:
    """Write a fitted estimator to one file, which holds no pickle and no training rows.

    The file appears whole or not at all: a failure leaves any earlier one as it was. Baseline hazards are rounded,
    which moves a probability by under 2e-4. A file is not anonymous: it tells what a published curve does.

    Args:
        intervals: keep everything exactly, with what can reveal rows: the baseline's steps; the covariate means at
            each event time, which a Cox model's curve intervals need; the covariance of a ridge fit to half as many
            columns as rows, or more; and a Kaplan-Meier curve's numbers at risk.
    """
    check_flag("intervals", intervals)
    if type(model) not in ESTIMATORS.values():
        raise TypeError(f"save takes one of hazax's estimators and then a path, not a {type(model).__name__}.")
    model._check_is_fitted()
    encoder = Encoder(functools.partial(_for_file, intervals=intervals))
    with jax.enable_x64(True):
        document = json.dumps({"version": VERSION, "model": encoder.encode(model)}, allow_nan=False)
    arrays: dict[str, Any] = {_DOCUMENT: np.frombuffer(document.encode(), np.uint8), **encoder.arrays}
    target = Path(path).resolve()
    target.parent.stat()  # so that a missing folder is reported by its own name
    draft = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _read(file: Any, trusted: bool) -> Any:
    def inspect(record: Any) -> None:
        if isinstance(record, SurvivalFormula) and not trusted and (code := unknown_code(record)):
            raise ModelFileError(
                f"The model's formula has {code!r}, which is not among the known transforms. A formula is Python code: "
                "if you trust whoever made the file, pass trusted=True."
            )

    with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        assert archive.zip is not None
        size = sum(entry.file_size for entry in archive.zip.infolist())
        if size > os.fstat(file.fileno()).st_size + _MOST_GROWTH:
            raise ModelFileError(
                f"The file would unpack to {size / 2**20:,.0f} MiB, and the limit is its own size plus "
                f"{_MOST_GROWTH >> 20} MiB. hazax.save does not compress, so use the file as it was written."
            )
        document = json.loads(archive[_DOCUMENT].tobytes())
        if document["version"] > VERSION:
            raise ModelFileError(
                f"The file has format version {document['version']}, from a newer hazax; this one reads up to version "
                f"{VERSION}. Upgrade hazax."
            )
        model = decode(document["model"], archive, functools.partial(upgraded, document["version"]), inspect)
    model._check_is_fitted()
    return model


def load(path: str | os.PathLike[str], *, trusted: bool = False) -> Any:
    """Read a model that `save` wrote. It predicts on the CPU, and its fitted attributes are NumPy arrays.

    Args:
        trusted: whether its formula may run any Python code. By default only known transforms are accepted.

    Raises:
        ModelFileError: if the file is damaged, foreign, from a newer hazax, has a formula that needs trust, or
            would unpack to over 64 MiB more than its size.
    """
    check_flag("trusted", trusted)
    with Path(path).open("rb") as file:
        try:
            return _read(file, trusted)
        except ModelFileError:
            raise
        except Exception as error:  # damage can show anywhere from the archive to a constructor
            raise ModelFileError(
                f"{os.fspath(path)!r} is not a hazax model file, or is truncated or damaged ({error!r}). "
                "Copy it again, or write it anew with hazax.save."
            ) from error
