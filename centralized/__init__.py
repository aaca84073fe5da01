"""Single-node methods: plain libraries that need no Flower."""
