method:
  about: "one machine: train a language model to err diversely, so that votes are right"
  name: diverse_failure
  title: Diverse failure
  recipe: experiments.recipes.diverse_failure.recipe:DiverseFailure
  claims: experiments.claims.diverse_failure
