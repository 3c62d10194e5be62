"""Analyses and transformations of the IR. `simd.pipeline.PASSES` gives their order."""
