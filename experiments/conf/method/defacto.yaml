method:
  about: "one machine: a vision-language model that cites its evidence, and abstains without it"
  name: defacto
  title: DeFacto
  recipe: experiments.recipes.defacto.recipe:Grounding
  claims: experiments.claims.defacto
