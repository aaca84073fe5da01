method:
  about: "one machine: predictive features that ignore the operating point, and a process monitor"
  name: cfl
  recipe: experiments.recipes.cfl.recipe:ProcessMonitoring
  claims: experiments.claims.cfl
