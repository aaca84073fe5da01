about: "sites of a simulated process at different operating points, for cfl_federated"
name: synthetic_plant
class: centralized.cfl.series:SyntheticPlant
rows: 600
shift: 3.0
test: 0.2
