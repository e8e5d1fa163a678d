"""`measure`: timings on this device, and how well the time model predicts them."""

from dataclasses import fields

from dsv41sim.api.validate import require_torch
from dsv41sim.files import PathLike
from dsv41sim.readers.config import load_model
from dsv41sim.report.results.measure import MeasureResult, Row


def measure(out: PathLike | None = None, device: str | None = None, quick: bool = False) -> MeasureResult:
    """Time operators and the tiny model on `device` (cuda if there is one, else cpu).

    Saves as it goes, to `out` or to measured-DEVICE.yaml. `quick` only tries each kind of step once,
    and saves to a file of its own.
    """
    require_torch("measure")
    from dsv41sim.evidence.measure.measurement import Measurement, choose_device

    device = choose_device(device)
    path = str(out or (f"measured-{device}-quick.yaml" if quick else f"measured-{device}.yaml"))
    document: Row = Measurement(load_model(), device, quick).run(path) | {"path": path}
    return MeasureResult(**{field.name: document[field.name] for field in fields(MeasureResult)})
