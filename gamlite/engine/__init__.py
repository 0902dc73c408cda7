"""The IRLS loop, the penalised solve and the choice of smoothness."""
