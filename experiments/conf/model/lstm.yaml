about: "an LSTM that predicts the next token"
name: lstm
class: fedlab.models.positional:LstmModel
