"""The worker's side of tuning: sampling, trials, audits and reports."""
