about: "the mean, by a secure sum that shows the server no single client's reply"
name: secure
class: fedlab.pieces.secure:SecureSum
threshold: null
neighbours: 20
holders: null
