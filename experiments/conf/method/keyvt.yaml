method:
  about: "one machine: questions about a 3D scene, from its key views and their key tokens"
  name: keyvt
  title: KeyVT
  recipe: experiments.recipes.keyvt.recipe:Selection
  claims: experiments.claims.keyvt
