about: "no guarantee"
name: none
