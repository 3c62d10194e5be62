"""Co-location: flux protects a service, the bubble predicts its QoS, and DMI groups batch jobs."""
