about: "linear features of the last model.lags rows that forecast the next, for cfl_federated"
name: forecast
class: centralized.cfl.forecast:ForecastModel
