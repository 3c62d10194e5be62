"""Loop fission: splits a kernel's body into stages, each run over many records before the next.

A stage is compiled as a kernel of its own, with its own compiler and lane count. `def_use` analyzes
the body, `partition` chooses the split points, and `emitter` writes the stages and their driver.
`wrappers` specializes callees in other files, and `assembly` gives each stage its own symbols.
"""
