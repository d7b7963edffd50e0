"""Learn how much to regularise, from a poor start, with no hypergradient."""

import frugalfed as ff

problem = ff.TuneL2(ff.load_dataset("digits", clients=5), ff.Linear(), start=1.0)

if __name__ == "__main__":
    result = ff.run(problem, ff.FedRZOBilevel(), rounds=100)
    for record in (result.history[0], result.history[-1]):
        print(f"round {record['round']:3}: weight {record['l2']:.2g}, held-out loss {record['held_out_loss']:.3f}")
