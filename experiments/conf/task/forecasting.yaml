class: centralized.cfl.task:Forecasting
