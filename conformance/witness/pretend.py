"""Make this process look like a GPU machine with a full install, and cut it off from the network.

The pretence is made at the bottom, in `torch.cuda` and the import system, so that the engines' own probes
run and reach the answers that they reach on the real machine.
"""

import importlib.abc
import importlib.machinery
import os
import re
import shlex
import sys
import types
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest.mock import MagicMock, patch

import torch
from torch.utils._device import _device_constructors
from torch.utils._pytree import tree_map_only

from conformance.machines import MACHINES

MACHINE = MACHINES[os.environ["CONFORMANCE_GPU"]]
CHECKPOINT = os.environ["CONFORMANCE_CHECKPOINT"]
_PLACEHOLDERS = {
    "NODE_ADDRESS": "127.0.0.1",
    "NODE_RANK": "0",
    "HEAD_HOST": "127.0.0.1",
    "HEAD_ADDRESS": "127.0.0.1:5000",
}


class _Library(types.ModuleType):
    """A compiled library of the newest version, which has every function and computes nothing."""

    __version__ = "99.0.0"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        setattr(self, name, MagicMock(name=name))
        return getattr(self, name)


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, names: list[str]) -> None:
        self.prefixes = tuple(f"{name}." for name in names)

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if f"{name}.".startswith(self.prefixes):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> types.ModuleType:
        return _Library(spec.name)

    def exec_module(self, module: types.ModuleType) -> None:
        pass


def install_libraries(names: str) -> None:
    sys.meta_path.insert(0, _Finder(names.split()))


def returning(value: Any) -> Any:
    return lambda *_, **__: value


def built_once(build: Callable[..., Any], kind: Callable[..., Hashable]) -> Callable[..., Any]:
    """`build`, but calls of one kind share their result. A model's layers repeat, and are slow to build."""
    built: dict[Hashable, Any] = {}

    def shared(*args: Any, **kwargs: Any) -> Any:
        if (key := kind(*args, **kwargs)) not in built:
            built[key] = build(*args, **kwargs)
        return built[key]

    return shared


def _refuse_network(event: str, _: Any) -> None:
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        raise OSError("the network is off in the conformance suite")


class Weightless(torch.overrides.TorchFunctionMode):
    """Under this mode a new tensor has a shape and no memory, unless it is `real`: then it is on the CPU."""

    def __init__(self, real: Callable[[torch.Tensor], bool] = lambda _: False) -> None:
        super().__init__()
        self.real = real

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        kwargs.pop("pin_memory", None)
        if function is torch.Tensor.cpu and args[0].is_meta:
            return torch.zeros(args[0].shape, dtype=args[0].dtype)
        if function is torch.all and args[0].is_meta:  # a check of values that the tensor does not have
            return torch.tensor(True)
        if function in (torch.Tensor.cuda, torch.Tensor.pin_memory):
            return args[0]
        if function is torch.Tensor.to:
            dtypes = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.dtype)]
            return args[0].to(dtypes[0] if dtypes else args[0].dtype, copy=kwargs.get("copy", False))
        if "device" in kwargs or function in _device_constructors():
            shape = function(*args, **kwargs | {"device": "meta"})
            return function(*args, **kwargs | {"device": "cpu"}) if self.real(shape) else shape
        operands = args[0] if args and isinstance(args[0], list | tuple) else args
        if len({each.is_meta for each in operands if isinstance(each, torch.Tensor)}) > 1:
            args = tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), args)
        return function(*args, **kwargs)


def install_gpu() -> None:
    sys.addaudithook(_refuse_network)
    # These look for GPU libraries themselves, and must not find the pretended ones.
    import torch._dynamo
    import transformers.image_utils
    import transformers.processing_utils  # noqa: F401
    import tvm_ffi  # noqa: F401

    memory_bytes = MACHINE.memory_mib << 20
    properties = types.SimpleNamespace(
        name=MACHINE.name,
        major=MACHINE.capability[0],
        minor=MACHINE.capability[1],
        total_memory=memory_bytes,
        multi_processor_count=MACHINE.sms,
        gcnArchName=MACHINE.gfx,
        is_integrated=False,
        shared_memory_per_block_optin=227 * 1024,
        warp_size=64 if MACHINE.gfx else 32,
    )
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "current_device": 0,
        "device_count": MACHINE.gpus,
        "get_device_name": MACHINE.name,
        "get_device_capability": MACHINE.capability,
        "get_device_properties": properties,
        "mem_get_info": (memory_bytes, memory_bytes),
        "current_stream": MagicMock(),
    }
    for name, value in answers.items():
        setattr(torch.cuda, name, returning(value))
    torch.cuda.Stream = torch.cuda.Event = type("Stream", (), {"__init__": returning(None)})
    torch.accelerator.current_device_index = returning(0)
    torch.accelerator.device_index = lambda _: nullcontext()
    torch.version.cuda, torch.version.hip = (None, "7.2.0") if MACHINE.gfx else ("13.0", None)
    install_libraries("torchvision torchcodec cv2")


@contextmanager
def launched(command: str, program: str) -> Iterator[list[str]]:
    """The arguments after `program`, as the first node gets them, with the command's variables set."""
    command = re.sub(r"deepseek-ai/[\w.-]+", CHECKPOINT, command).replace("\\\n", " ")
    command = re.sub(r"\$\{?(\w+)\}?", lambda match: _PLACEHOLDERS.get(match[1], match[0]), command)
    words = shlex.split(command, comments=True)
    start = words.index(program)
    with patch.dict(os.environ, dict(word.split("=", 1) for word in words[:start])):
        yield words[start + 1 :]
