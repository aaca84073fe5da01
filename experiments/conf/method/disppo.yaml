method:
  about: "one machine: PPO for a language model, with a critic that predicts quantiles"
  name: disppo
  title: DisPPO
  recipe: experiments.recipes.disppo.recipe:Comparison
  claims: experiments.claims.disppo
