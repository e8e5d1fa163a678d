"""The ledger against the tiny torch model."""
