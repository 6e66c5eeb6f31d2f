"""Where and when each layer runs: costs, estimates, simulation, and the search for good mappings."""
