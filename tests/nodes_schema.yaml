classes: [1, 2, 10, 30]
