"""The values in V4.1's config that change no size or count, and so are not in the model spec."""

NORM_EPS = 1e-20
HC_EPS = 1e-6
ROPE_THETA = 10000.0
COMPRESS_ROPE_THETA = 160000.0
YARN_FACTOR = 16
YARN_ORIGINAL_POSITIONS = 65536
ROUTED_SCALING_FACTOR = 1.5
SWIGLU_LIMIT = 10.0
VISION_NORM_EPS = 1e-6
