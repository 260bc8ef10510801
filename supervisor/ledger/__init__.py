"""The ledger of work requests between agents: their state machine, storage, assignment and delivery."""
