"""What each public function returns, and how that is shown."""
