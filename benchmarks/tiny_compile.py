"""Compile every Triton kernel for sm_90 at V4.1's widths, with no GPU, and print what each needs.

Run: python benchmarks/tiny_compile.py
"""

import re
import subprocess
import tempfile
from typing import Any
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from dsv41sim.evidence.measure_operators import Operands
from dsv41sim.readers.config import load_model
from dsv41sim.tiny.backends import triton_backend

HOPPER = GPUTarget("cuda", 90, 32)
HOPPER_SHARED_BYTES = 227 * 1024


def compile_instead(kernel: JITFunction, *args: Any, grid: Any, warmup: bool, **named: Any) -> None:
    """Stands in for a launch. Like one, it tells the compiler which arguments are aligned, or 1."""
    options = {key: named.pop(key) for key in ("num_warps", "num_stages") if key in named}
    given = dict(zip(kernel.arg_names, args, strict=False))
    named |= {name: 1 for name, arg in given.items() if isinstance(arg, int) and arg == 1}
    signature = {name: mangle_type(arg) for name, arg in given.items()}
    aligned = {
        (place,): [["tt.divisibility", 16]]
        for place, arg in enumerate(args)
        if isinstance(arg, torch.Tensor) or (isinstance(arg, int) and arg % 16 == 0)
    }
    source = ASTSource(kernel, signature | dict.fromkeys(named, "constexpr"), named, aligned)
    compiled = triton.compile(source, HOPPER, options)
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        dump = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name]
        usage = dict(re.findall(r"(REG|STACK):(\d+)", subprocess.check_output(dump, text=True)))
    shared = compiled.metadata.shared
    print(f"{compiled.name:20} {usage['REG']:>9} {usage['STACK']:>13} {shared:>12}")
    if shared > HOPPER_SHARED_BYTES:
        raise SystemExit(f"{compiled.name} needs more shared memory than an SM has")


if __name__ == "__main__":
    print(f"{'kernel':20} registers spilled_bytes shared_bytes")
    operands = Operands(load_model("deepseek-v4.1-flash", {}), "cpu", torch.bfloat16)
    with patch.object(JITFunction, "run", compile_instead):
        for make in operands.kernel_checks():
            make().run(triton_backend())
