"""Operating system interfaces: processes, files, memory and logging."""
