"""What scikit-learn asks of an estimator. Importing its base class would take half as long as a first fit."""

import functools
import inspect
import warnings
from typing import Any, Self


def warn_unconverged(message: str, stacklevel: int) -> None:
    from sklearn.exceptions import ConvergenceWarning

    warnings.warn(message, ConvergenceWarning, stacklevel + 1)


@functools.cache
def _defaults(function: Any) -> dict[str, Any]:
    """By name, for the arguments after `self`."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return {one.name: one.default for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)}


class ScikitLearnProtocol:
    """Options are the constructor's arguments, stored untouched under their own names."""

    _metadata_request: Any

    def _keep(self, options: dict[str, Any]) -> None:
        """Takes the constructor's `locals()`."""
        vars(self).update((name, options[name]) for name in options if name not in ("self", "__class__"))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in sorted(_defaults(type(self).__init__))}

    def set_params(self, **options: Any) -> Self:
        """Change some of them, for the next fit."""
        for name in set(options) - set(known := self.get_params()):
            raise ValueError(f"Invalid parameter {name!r} for {type(self).__name__}. It has {list(known)}.")
        vars(self).update(options)
        return self

    def __repr__(self) -> str:
        defaults, options = _defaults(type(self).__init__), self.get_params()
        changed = [f"{name}={value!r}" for name, value in options.items() if repr(value) != repr(defaults[name])]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=True))

    def get_metadata_routing(self) -> Any:
        """Which per-row arguments scikit-learn is to pass on to each method."""
        from sklearn.base import clone
        from sklearn.utils.metadata_routing import MetadataRequest

        if hasattr(self, "_metadata_request"):
            return clone(self._metadata_request, safe=False)
        request = MetadataRequest(owner=type(self).__name__)
        for method in (name for name in ("fit", "score", "predict") if hasattr(self, name)):
            for name in set(_defaults(getattr(type(self), method))) - {"X", "y"}:
                getattr(request, method).add_request(param=name, alias=None)
        return request

    def _request_for(self, method: str, aliases: dict[str, Any]) -> Self:
        self._metadata_request = self.get_metadata_routing()
        for name, alias in aliases.items():
            getattr(self._metadata_request, method).add_request(param=name, alias=alias)
        return self

    def set_fit_request(self, **aliases: Any) -> Self:
        """Under scikit-learn's metadata routing, ask for arguments of `fit`, as in `strata=True`."""
        return self._request_for("fit", aliases)

    def set_score_request(self, **aliases: Any) -> Self:
        """The same for `score`."""
        return self._request_for("score", aliases)

    def set_predict_request(self, **aliases: Any) -> Self:
        """The same for `predict`."""
        return self._request_for("predict", aliases)
