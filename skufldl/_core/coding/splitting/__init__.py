"""Douglas-Rachford solvers for any group penalty, on any device."""
