"""How tokens fall on experts, and experts on GPUs."""
