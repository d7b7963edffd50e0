"""A Stackelberg leader against Cournot followers, whose equilibrium each client finds numerically.

The leader's cost is then an implicit function of its own output, and FedRZO needs only its values.
"""

import numpy as np

import frugalfed as ff

FOLLOWERS, SLOPE, FOLLOWER_COST, LEADER_COST = 5, 1.0, 0.5, 1.0


def followers_output(demand, leader):
    """Projected gradient play, until no follower wants to move."""
    output = np.zeros(FOLLOWERS)
    while True:
        marginal_profit = demand - SLOPE * (leader + output.sum() + output) - FOLLOWER_COST * output
        output, previous = np.maximum(output + 0.2 * marginal_profit, 0), output
        if np.abs(output - previous).max() < 1e-9:
            return output.sum()


def leader_cost(x, rng):
    demand = rng.uniform(8, 12)
    price = demand - SLOPE * (x[0] + followers_output(demand, x[0]))
    return LEADER_COST * x[0] ** 2 / 2 - price * x[0]


problem = ff.BlackBox([leader_cost] * 4, x0=[0.0], bounds=(0, 8))
share = (SLOPE + FOLLOWER_COST) / (FOLLOWER_COST + SLOPE * (FOLLOWERS + 1))
closed_form = share * 10 / (2 * share * SLOPE + LEADER_COST)

if __name__ == "__main__":
    result = ff.run(problem, ff.FedRZO(), rounds=200)
    print(f"the leader makes {result.x[0]:.3f}, and the closed form is {closed_form:.3f}")
