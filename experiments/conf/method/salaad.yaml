method:
  about: "one machine: trains weights into sparse plus low-rank form, for any budget"
  name: salaad
  title: SALAAD
  recipe: experiments.recipes.salaad.recipe:ElasticCompression
  claims: experiments.claims.salaad
