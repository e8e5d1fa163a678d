"""Corrections to the time constants, fitted to a user's own runs."""

from typing import Self

from pydantic import PositiveFloat

from dsv41sim.files import PathLike, read_yaml, write_yaml
from dsv41sim.spec.record import Record, stored_fields

FORMAT_VERSION = 1


class Calibration(Record):
    """`factors` multiply the constants of the same names, for this GPU and engine alone."""

    gpu: str
    engine: str
    factors: dict[str, PositiveFloat]
    runs: int = 0

    def save(self, path: PathLike) -> None:
        write_yaml(path, {"version": FORMAT_VERSION, **self.model_dump()})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        return cls.parse(stored_fields(read_yaml(path), FORMAT_VERSION, path), path)
