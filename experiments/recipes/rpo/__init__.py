"""Control with a differentiable simulator."""
