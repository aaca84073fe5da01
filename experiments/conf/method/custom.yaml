# @package _global_
method:
  about: "your own, from method.factory=my_file.py:build"
  name: custom
  trains_privately: true
