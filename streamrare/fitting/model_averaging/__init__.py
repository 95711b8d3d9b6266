"""The default method: Bayesian model averaging over families of rate distributions."""
