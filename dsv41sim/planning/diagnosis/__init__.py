"""Why a running server is slow, and what to change."""
