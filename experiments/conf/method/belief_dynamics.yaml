method:
  about: "one machine: fits how examples and steering add up in a language model"
  name: belief_dynamics
  title: Belief dynamics
  recipe: experiments.recipes.belief_dynamics.recipe:Beliefs
  claims: experiments.claims.belief_dynamics
