method:
  about: "one machine: sharpens a language model's attention to the edges of a graph"
  name: slash
  title: SLASH
  recipe: experiments.recipes.slash.recipe:Sharpening
  claims: experiments.claims.slash
