method:
  about: "one machine: a slow body and a fast head, beside one tuned rate"
  name: stackelberg
  title: Stackelberg
  recipe: experiments.recipes.stackelberg.recipe:TwoRates
  claims: experiments.claims.stackelberg
