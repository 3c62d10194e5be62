"""Front ends, which lower a source language to the IR."""
