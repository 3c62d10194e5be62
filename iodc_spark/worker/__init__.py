"""What runs beside the data: call, sample, replay and audit."""
