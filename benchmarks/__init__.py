"""Benchmarks of mddbd and its peers, as real servers over HTTP. See docs/performance.md."""
