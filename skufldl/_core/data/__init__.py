"""Read rows in blocks, on threads or a cluster, and measure them."""
