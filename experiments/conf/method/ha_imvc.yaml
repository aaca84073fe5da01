method:
  about: "one machine: clusters samples of which some views are missing"
  name: ha_imvc
  title: HA-IMVC
  recipe: experiments.recipes.ha_imvc.recipe:MultiViewClustering
  claims: experiments.claims.ha_imvc
