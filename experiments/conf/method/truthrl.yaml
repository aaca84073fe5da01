method:
  about: "one machine: train a language model to abstain where it would be wrong"
  name: truthrl
  title: TruthRL
  recipe: experiments.recipes.truthrl.recipe:Truthfulness
  claims: experiments.claims.truthrl
