"""Write patients.csv, a made-up table of two hospitals' patients."""

import numpy as np
import polars as pl

rng, rows = np.random.default_rng(0), 400
age, pressure, in_pain = rng.normal(55, 9, rows).round(), rng.normal(130, 15, rows).round(), rng.random(rows) < 0.4
ill = (age - 55) / 5 + (pressure - 130) / 10 + 3 * in_pain + rng.logistic(size=rows) > 1
complaints = rng.choice(["Chest pain", "Short of breath", "Tight chest"], rows)
others = rng.choice(["Routine visit", "Feels well", "Sprained ankle"], rows)
notes = [f"{note}, seen on day {day}" for day, note in enumerate(np.where(in_pain, complaints, others))]
table = {"hospital": rng.choice(["north", "south"], rows), "age": age, "pressure": pressure, "note": notes}
pl.DataFrame(table | {"ill": np.where(ill, "yes", "no")}).write_csv("patients.csv")
print(f"Wrote patients.csv, with {rows} rows.")
