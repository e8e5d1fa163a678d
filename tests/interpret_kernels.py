"""Run by test_tiny_kernels.py under TRITON_INTERPRET=1, which has no BF16: operands are FP32."""

import torch

from dsv41sim.evidence.measure.operators import Operands, disagreement
from dsv41sim.readers.config import load_model
from dsv41sim.tiny import formats
from dsv41sim.tiny.backends import TORCH, triton_backend
from dsv41sim.tiny.generate import prefill, random_prompt, step
from dsv41sim.tiny.network import Network
from dsv41sim.tiny.probe import recording
from dsv41sim.tiny.shapes import resized, small

torch.manual_seed(0)
KERNELS = triton_backend()


def check(name, result, twin, tolerance=1e-5):
    error = disagreement(result, twin)
    assert error <= tolerance, (name, error)


# Real entry widths; counts that leave tiles partly empty and need more than one program.
model = resized(
    load_model(),
    hidden_size=1120,
    num_attention_heads=40,
    sliding_window=35,
    index_topk=40,
    candidate_topk_blocks=130,
)
operands = Operands(model, "cpu", torch.float32)
for case in [*(make() for make in operands.kernel_checks(rows=1)), operands.moe(2, 3)]:
    check(case.name, case.run(KERNELS), case.run(TORCH))

# Exact ties in values and in scales, zeros, and scales that are subnormal or saturate.
ties = torch.arange(-32, 32) / 4 * 2.0 ** torch.arange(-20, 14)[:, None]
peaks = (6 * torch.arange(128) / 1024)[:, None].expand(-1, 64)
for form in (formats.MAIN, formats.INDEX):
    x = torch.cat([ties, ties * 0.75, peaks])
    check("ties", KERNELS.pack(x, form), TORCH.pack(x, form), tolerance=0)

# What the model really hands the kernels: masks, strided views, no bank, no pending output.
# Each call is compared by itself, since one flipped FP4 rounding would change all that follows.
layers = {"num_hidden_layers": 4, "compress_ratios": (0, 2, 1, 1), "dspark_target_layer_ids": (3,)}
sources = {"kv_source_layer_ids": (1, 2), "index_source_layer_ids": (1, 2, 3), "candidate_source_layer_id": 2}
model = small(model, **layers, **sources, candidate_topk_blocks=2, candidate_block_size=2, index_topk=3)
traces = []
for backend in (TORCH, KERNELS):
    network = Network(model, backend=backend)
    state, prompt = network.new_state(9, batch=2), random_prompt(network, 5, batch=2)
    with recording() as calls:
        prefill(network, state, prompt, replay=1)
        step(network, state, prompt[:, :1])
    traces.append(calls)
for twin, kernel in zip(*traces, strict=True):
    if twin.name == "mhc step":
        check(twin.name, kernel.repeat.func(*twin.repeat.args), twin.result)
    elif twin.name in ("attention", "index scan"):
        check(twin.name, twin.repeat.func(kernel.repeat.args[0], *twin.repeat.args[1:]), twin.result)
print("whole model")
