method:
  about: "one machine: a defender's workflow on a threat report, and its benchmark"
  name: cyberteam
  title: CyberTeam
  recipe: experiments.recipes.cyberteam.recipe:Hunting
  claims: experiments.claims.cyberteam
