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
from sklearn.utils.validation import check_is_fitted

from hazax._core.checks import check_flag
from hazax.cox.baseline_hazard import Baseline
from hazax.data.formula.parsing import SurvivalFormula
from hazax.errors import ModelFileError
from hazax.interop.exchange import to_host
from hazax.saving.encoding import Encoder, decode
from hazax.saving.migrations import in_format_3, upgraded
from hazax.saving.privacy import with_rounded_totals, without_rows
from hazax.saving.schema import ESTIMATORS, VERSION
from hazax.saving.trust import unknown_code

_DOCUMENT = "hazax"
_MOST_GROWTH = 64 * 2**20  # bytes, beyond the size of the file; `save` does not compress


def _for_file(record: Any, intervals: bool) -> Any:
    """Unless `intervals` are wanted, without what could reveal a row."""
    if isinstance(record, SurvivalFormula) and (code := unknown_code(record)):
        warnings.warn(f"{code!r} is not a known transform, so load will need trusted=True.", stacklevel=1)
    return record if intervals else without_rows(record)


def save(model: Any, path: str | os.PathLike[str], *, intervals: bool = False) -> None:
    """Write a fitted estimator to one file, which holds no pickle and no training rows.

    The file appears whole or not at all: a failure leaves any earlier one as it was. Baseline hazards are rounded,
    which moves a probability by under 2e-4. A file is not anonymous: it tells what a published curve does.

    Args:
        model: any fitted estimator of hazax's, or a `cox.Baseline`.
        path: where to write. A file that is there is replaced.
        intervals: keep everything exactly, with what can reveal rows: the baseline's steps; the covariate means at
            each event time, which a Cox model's curve intervals need; the covariance of a ridge fit to half as many
            columns as rows, or more; and a Kaplan-Meier curve's numbers at risk.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH().fit(X, time, event)
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     hazax.save(model, f"{folder}/model.hazax")
        ...     print(hazax.load(f"{folder}/model.hazax").coef_.round(3))
        [0.642]
    """
    check_flag("intervals", intervals)
    if isinstance(model, Baseline):
        model = jax.tree.map(to_host, model)
        model = model if intervals else with_rounded_totals(model)
    elif type(model) in ESTIMATORS.values():
        check_is_fitted(model)
    else:
        raise TypeError(
            f"save takes one of hazax's estimators or a cox.Baseline, and then a path, not a {type(model).__name__}."
        )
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
        document = json.loads(text := archive[_DOCUMENT].tobytes())
        if document["version"] > VERSION:
            raise ModelFileError(
                f"The file has format version {document['version']}, from a newer hazax; this one reads up to version "
                f"{VERSION}. Upgrade hazax."
            )
        if document["version"] < 3:
            document = json.loads(text, object_hook=in_format_3)
        model = decode(document["model"], archive, functools.partial(upgraded, document["version"]), inspect)
    if not isinstance(model, Baseline):
        check_is_fitted(model)
    return model


def load(path: str | os.PathLike[str], *, trusted: bool = False) -> Any:
    """Read a model that `save` wrote. It predicts on the CPU, and its fitted attributes are NumPy arrays.

    Args:
        path: the file.
        trusted: whether its formula may run any Python code. By default only known transforms are accepted.

    Returns:
        The fitted estimator, or the `cox.Baseline`.

    Raises:
        ModelFileError: if the file is damaged, foreign, from a newer hazax, has a formula that needs trust, or
            would unpack to over 64 MiB more than its size.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH().fit(X, time, event)
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     hazax.save(model, f"{folder}/model.hazax")
        ...     print(hazax.load(f"{folder}/model.hazax").coef_.round(3))
        [0.642]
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
