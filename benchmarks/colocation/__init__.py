"""Co-location benchmarks: flux, the bubble and co-schedules, each measured independently."""
