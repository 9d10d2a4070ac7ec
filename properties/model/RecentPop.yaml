# Popularity that fades.
half_life: 0.05   # an event counts half once this share of all training events has followed it
