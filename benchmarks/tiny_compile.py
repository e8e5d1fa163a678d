"""Compile the Triton kernels at V4.1's widths, with no GPU, and print what each needs.

Run: python benchmarks/tiny_compile.py [--all] [--sm 100]
"""

import argparse
import re
import subprocess
import tempfile
from functools import cache
from typing import Any
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from dsv41sim.evidence.measure.operators import Operands
from dsv41sim.evidence.measure.runs import experiment, networks, prepared
from dsv41sim.readers.config import load_model
from dsv41sim.tiny.backends import triton_backend

SHARED_BYTES = 227 * 1024  # of an SM, on Hopper and Blackwell

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--all", action="store_true", help="every variant that `measure` launches")
parser.add_argument("--sm", type=int, choices=(90, 100), default=90, help="compute capability")
chosen = parser.parse_args()


def compile_instead(kernel: JITFunction, *args: Any, grid: Any, warmup: bool, **named: Any) -> None:
    """Stands in for a launch. Like one, it tells the compiler which arguments are aligned, or 1."""
    options = {key: named.pop(key) for key in ("num_warps", "num_stages") if key in named}
    given = dict(zip(kernel.arg_names, args, strict=False))
    named |= {name: 1 for name, arg in given.items() if isinstance(arg, int) and arg == 1}
    signature = {name: mangle_type(arg) for name, arg in given.items()} | dict.fromkeys(named, "constexpr")
    aligned = tuple(
        place
        for place, arg in enumerate(args)
        if isinstance(arg, torch.Tensor) or (isinstance(arg, int) and arg % 16 == 0)
    )
    compile_once(kernel, aligned, *(tuple(each.items()) for each in (signature, named, options)))


@cache
def compile_once(kernel: JITFunction, aligned: tuple[int, ...], *pairs: tuple[tuple[str, Any], ...]) -> None:
    signature, constants, options = map(dict, pairs)
    hints = {(place,): [["tt.divisibility", 16]] for place in aligned}
    target = GPUTarget("cuda", chosen.sm, 32)
    compiled = triton.compile(ASTSource(kernel, signature, constants, hints), target, options)
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        dump = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name]
        usage = dict(re.findall(r"(REG|STACK):(\d+)", subprocess.check_output(dump, text=True)))
    shared = compiled.metadata.shared
    print(f"{compiled.name:20} {usage['REG']:>9} {usage['STACK']:>13} {shared:>12}")
    if shared > SHARED_BYTES:
        raise SystemExit(f"{compiled.name} needs more shared memory than an SM has")


print(f"{'kernel':20} registers spilled_bytes shared_bytes")
model, backend = load_model(), triton_backend()
operands = Operands(model, "meta", torch.bfloat16)  # shapes without values
with patch.object(JITFunction, "run", compile_instead):
    for make in operands.kernel_checks() + operands.plan(fp8_products=True) * chosen.all:
        make().run(backend)
    if chosen.all:
        plan = experiment(model, gpu=True)
        built = networks(plan.model, "meta", torch.bfloat16, backend)
        for run in plan.fitted + plan.predicted:
            prepared(built[run.candidates], run)()
