"""A plan as something to run: shell commands, a compose file and Kubernetes manifests."""
