method:
  about: "one machine: policy optimisation that reuses a differentiable simulator's gradients"
  name: rpo
  title: RPO
  recipe: experiments.recipes.rpo.recipe:PolicyOptimisation
  claims: experiments.claims.rpo
