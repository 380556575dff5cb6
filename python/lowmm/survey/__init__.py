"""`python -m lowmm.survey`: times random calls beside torch's, to find slow ones. See docs/benchmark.md."""
