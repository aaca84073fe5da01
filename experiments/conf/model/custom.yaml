about: "your own nn.Module, from model.factory=my_file.py:build"
name: custom
class: fedlab.models.custom:CustomModel
