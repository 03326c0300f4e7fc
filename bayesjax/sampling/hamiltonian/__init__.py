"""HMC and NUTS as `sample` runs them: its warm-up, and chains on threads or devices."""
