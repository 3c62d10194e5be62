"""The C front end: indexes preprocessed C, and lowers a kernel to the IR.

Text analysis, without a parser: `splitter`, `declarators`, `outline`, `symbol_index`.
Parsing on demand: `translation_unit`, `number_lists`, `literals`, `labels`.
Library functions: `libc_model`, `math_model`.
Lowering: `lowering` is the entry point. `statements`, `expressions`, `declarations`,
`initializers`, `calls`, `builtins`, `linkage` and `resolution` are functions of a
`LoweringContext`. They are mutually recursive, as C's grammar is, so they import each other as
modules and never by member name.
"""
