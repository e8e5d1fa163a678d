"""What each serving engine accepts, defaults to, allocates and schedules."""
