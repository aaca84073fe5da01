about: "the update nearest to its neighbours, for aggregator.faulty bad clients"
name: krum
faulty: 1
keep: 1
