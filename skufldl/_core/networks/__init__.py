"""Sigmoid networks, and their preconditioned L-BFGS."""
