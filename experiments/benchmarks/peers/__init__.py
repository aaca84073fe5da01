"""The workloads in other simulators, each written as its users would and with everything cached."""
