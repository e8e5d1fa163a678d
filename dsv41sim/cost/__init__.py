"""The ledger on hardware: memory per GPU, step time, expert load and speculation."""
