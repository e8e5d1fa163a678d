"""Published figures, checked against the ledger."""
