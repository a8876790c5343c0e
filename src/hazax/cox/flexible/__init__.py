"""Effects that vary with time, penalised splines and Firth's penalty. They are fitted on the host."""
