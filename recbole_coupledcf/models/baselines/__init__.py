"""The baselines: our closed forms, and what makes RecBole's models right or fast."""
