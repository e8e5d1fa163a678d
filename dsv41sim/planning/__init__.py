"""Plans: the search for a deployment, its bill, and the timing of sweeps and sessions."""
