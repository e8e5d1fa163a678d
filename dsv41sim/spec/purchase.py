"""The terms of a purchase: spare nodes, the clock, and the user's own prices."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from dsv41sim.errors import InputError
from dsv41sim.spec.gpu import load_gpu
from dsv41sim.spec.prices import ApiPrice
from dsv41sim.spec.record import Count, Record
from dsv41sim.spec.scenario import Scenario

HOURS_PER_MONTH = 730


class ReservedPrice(Record):
    """One of the two is set."""

    usd_per_gpu_hour: float | None = Field(None, gt=0, le=1e6)
    percent: float | None = Field(None, gt=0, le=100)  # of the on-demand price


class Terms(Record):
    spare_nodes: Annotated[Count, Field(le=64)] = 0
    utc_offset: float | None = Field(None, ge=-12, le=14)  # hours, of the clock of the hourly curve
    reserved_price: ReservedPrice | None = None
    api_prices: ApiPrice | None = None
    api_tok_s: float | None = Field(None, ge=0.1, le=1e5)  # at which the API answers each user

    @field_validator("reserved_price", mode="before")
    @classmethod
    def _reserved(cls, value: Any) -> Any:
        if not isinstance(value, str | int | float):
            return value
        text = str(value).strip()
        if text.endswith("%"):
            return {"percent": text[:-1].strip()}
        return {"usd_per_gpu_hour": text.removeprefix("$")}

    @field_validator("api_prices", mode="before")
    @classmethod
    def _three_prices(cls, value: Any) -> Any:
        if not isinstance(value, str | list | tuple):
            return value
        prices = value.replace("$", "").split(",") if isinstance(value, str) else value
        if len(prices) != len(ApiPrice.model_fields):
            raise InputError(
                "Give USD per million cached input, other input and output tokens, like 0.006,0.30,1.20."
            )
        return dict(zip(ApiPrice.model_fields, prices, strict=True))

    def check_for(self, scenario: Scenario) -> None:
        if self.reserved_price is None:
            return
        dollars, gpu = self.reserved_price.usd_per_gpu_hour, scenario.gpu
        on_demand_usd = scenario.usd_per_gpu_hour or (load_gpu(gpu).usd_per_hour if gpu else None)
        if dollars and not gpu:
            raise InputError(
                "reserved_price in USD is for one kind of GPU. Name it, or give a share like 70%."
            )
        if gpu and not (dollars or on_demand_usd):
            raise InputError(
                "This GPU has no on-demand price to take a share of. Give reserved_price in USD."
            )
        if dollars and on_demand_usd and dollars > on_demand_usd:
            raise InputError(
                f"reserved_price {dollars:g} is above the on-demand price of {on_demand_usd:g}. "
                "Give yours with usd_per_gpu_hour, or write a share like 70%."
            )

    def reserved_usd(self, on_demand_usd: float | None) -> float | None:
        """For a GPU-hour. No preset has a reserved price, so without the user's there is no discount."""
        price = self.reserved_price
        if price is None:
            return on_demand_usd
        return price.usd_per_gpu_hour or (on_demand_usd and on_demand_usd * (price.percent or 100) / 100)
