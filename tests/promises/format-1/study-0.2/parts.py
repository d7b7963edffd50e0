import frugalfed as ff

sites = {name: lambda x, rng, at=at: abs(x[0] - at) ** 3 + (x[1] - at) ** 2 for name, at in (("n", 1), ("s", 2))}
box = ff.BlackBox(sites, [0, 0], bounds=(-5, 5))
