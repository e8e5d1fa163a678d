from dsv41sim.engines.base import Deployment

__all__ = ["Deployment"]
