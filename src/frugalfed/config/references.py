"""Load `file.py:name`: a user's own problem, model, task, method, selector or aggregator."""

import dataclasses
import hashlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from frugalfed.core import checks
from frugalfed.core.errors import Error, InputError
from frugalfed.core.paths import USER_MODULES
from frugalfed.models.pytorch import TorchModel, torch_adapter
from frugalfed.problems.base import Problem
from frugalfed.problems.formula import Formula
from frugalfed.tasks.own_loss import OwnLoss


def is_reference(text: str) -> bool:
    return text.rpartition(":")[0].endswith(".py") or text.endswith(".py")


def whole_reference(reference: str) -> str:
    path, _, name = reference.rpartition(":")
    if not path.endswith(".py"):
        raise InputError(f"{reference} needs a name after it, as in {reference}:problem.")
    return f"{Path(path).resolve()}:{name}"


def reference_to(kind: type) -> str | None:
    """Where a class came from, if it came through `load_reference`."""
    module = sys.modules.get(kind.__module__)
    if module and kind.__module__.startswith(USER_MODULES) and getattr(module, kind.__name__, None) is kind:
        return f"{module.__file__}:{kind.__name__}"
    return None


def digests(description: Any) -> dict[str, str]:
    """The SHA-256 of each Python file that a run's description refers to, by its path."""
    if not isinstance(description, dict):
        return {}
    by_path = {path: digest for inner in description.values() for path, digest in digests(inner).items()}
    reference = description.get("reference")
    if isinstance(reference, str):
        path = Path(reference.rpartition(":")[0])
        if path.is_file():
            by_path[str(path)] = hashlib.sha256(path.read_bytes()).hexdigest()
    return by_path


def _module(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"Cannot read {path}: there is no such file.")
    source = path.read_bytes()
    name = USER_MODULES + hashlib.sha256(bytes(path) + source).hexdigest()[:12]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        # As with a script, it may import its neighbours.
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        try:
            # Python's own loader would run stale bytecode after an edit that kept the file's size and second.
            exec(compile(source, path, "exec"), vars(sys.modules[name]))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def load_reference(reference: str, kind: type | None = None) -> Any:
    """The named object. Where a `kind` is wanted and the name is a class or a function, what it makes."""
    path, _, name = whole_reference(reference).rpartition(":")
    try:
        module = _module(Path(path))
        if not hasattr(module, name):
            public = [known for known in vars(module) if not known.startswith("_")]
            raise InputError(f"{path} has no {name!r}. {checks.suggestion(name, public)}")
        loaded = getattr(module, name)
        if kind is not None and (isinstance(loaded, type) or (callable(loaded) and not isinstance(loaded, kind))):
            loaded = loaded()
    except Error:
        raise
    except Exception as error:
        raise InputError(f"Loading {reference} failed: {type(error).__name__}: {error}") from error
    if kind is not None and kind not in type(loaded).__mro__:
        raise InputError(f"{reference} must be a {kind.__name__}, or make one, but it is a {type(loaded).__name__}.")
    return loaded


def load_problem(reference: str) -> Problem:
    problem = load_reference(reference, Problem)
    problem.reference = whole_reference(reference)
    return problem


def load_torch_model(reference: str) -> TorchModel:
    adapter = torch_adapter()
    # Under a fixed seed, so that the file gives the same weights when a run is resumed.
    model = adapter.seeded(lambda: load_reference(reference), 0)
    if not isinstance(model, TorchModel):
        model = TorchModel(adapter.seeded(lambda: load_reference(reference, adapter.nn.Module), 0))
    return dataclasses.replace(model, reference=whole_reference(reference))


def load_model(reference: str) -> Formula | TorchModel:
    path = Path(whole_reference(reference).rpartition(":")[0])
    # Any other file must be run under PyTorch's seed, and a formula must not need PyTorch.
    if path.is_file() and b"Formula" in path.read_bytes() and isinstance(loaded := load_reference(reference), Formula):
        return dataclasses.replace(loaded, reference=whole_reference(reference))
    return load_torch_model(reference)


def load_loss(reference: str) -> OwnLoss:
    function = load_reference(reference)
    if not callable(function) or isinstance(function, type):
        raise InputError(f"{reference} must be a function of predictions and labels, not {function!r:.80}.")
    return OwnLoss(function, whole_reference(reference))
