/* The values of `DiagnosticMode` in model/diagnostics.py. */
enum { IODC_PRINT, IODC_MUTE, IODC_TRAP };
