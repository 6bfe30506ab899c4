"""Workers, shared parameters and queues. A runtime is handed its roles and knows no algorithm."""
