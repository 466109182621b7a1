"""Side-by-side timings against other libraries. See docs/performance.md."""
