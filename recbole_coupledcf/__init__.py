"""CoupledCF for RecBole."""
