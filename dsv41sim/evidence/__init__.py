"""What the answers rest on: claims, validation, calibration and accuracy."""
