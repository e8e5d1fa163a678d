"""A minimal engine: tensor parallelism, one pool of pages, and no options."""
