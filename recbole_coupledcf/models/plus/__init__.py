"""CoupledCFPlus. Start reading at ``model.py`` for how it trains, and at ``scorer.py`` for how it scores."""
