"""The parts of bench/refit_cost_model.py."""
