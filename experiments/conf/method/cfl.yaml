method:
  about: "one machine: predictive features that ignore the operating point, and a process monitor"
  name: cfl
  title: CFL
  recipe: experiments.recipes.cfl.recipe:ProcessMonitoring
  claims: experiments.claims.cfl
