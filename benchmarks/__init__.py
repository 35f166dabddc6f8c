"""A regular package, or the `benchmarks` that pysbd installs would hide this one."""
