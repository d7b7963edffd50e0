"""Import what only an extra installs."""

from importlib import import_module
from types import ModuleType

from frugalfed.core.errors import InputError

_PACKAGES = {
    "torch": "torch",
    "pretrained": "torch transformers",
    "ray": "ray~=2.61.0",
    "mqtt": "paho-mqtt cryptography",
    "onnx": "onnx",
    "onnxruntime": "onnxruntime",
    "stats": "pyreadstat",
    "privacy": "dp-accounting cryptography",
}


def optional(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs the extra {extra!r}. Install it with `pip install {_PACKAGES[extra]}`, "
            f'or in a clone with `pip install ".[{extra}]"`.'
        ) from error
