method:
  about: "one machine: was a text in a language model's training data?"
  name: aeca
  title: AECA
  recipe: experiments.recipes.aeca.recipe:Detection
  claims: experiments.claims.aeca
