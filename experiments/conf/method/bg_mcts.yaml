method:
  about: "one machine: a tree search over reasoning steps, within a budget of tokens"
  name: bg_mcts
  title: BG-MCTS
  recipe: experiments.recipes.bg_mcts.recipe:Searching
  claims: experiments.claims.bg_mcts
