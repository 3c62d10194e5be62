"""The process that hosts a master: its store writer and listener, and tuning without Spark."""
