"""FedRZO in JAX, with jit, vmap over the clients and scan over the steps.

The variants are its two generators, and `map`, which takes clients in turn and so stays in cache.
"""

import jax
import jax.numpy as jnp
import numpy as np
from common import L2, RADIUS, STEP, arguments, measure, relu_loss

case, features, labels, start, variant = arguments()
inputs, targets, x = jnp.asarray(features), jnp.asarray(2 * (labels % 2) - 1), jnp.asarray(start)
key = jax.random.key(0, impl="rbg" if "rbg" in variant else "threefry2x32")


def loss(x, inputs, wanted):
    outputs = jax.nn.relu(inputs @ x[: -case.width].reshape(case.width, -1).T) @ x[-case.width :]
    return jnp.mean((outputs - wanted) ** 2) / 2 + L2 / 2 * (x @ x)


@jax.jit
def compiled_round(x, key, inputs, targets):
    def local_steps(client, key):
        def step(x, draw):
            key, rows = draw
            v = jax.random.normal(key, x.shape)
            v *= RADIUS / jnp.linalg.norm(v)
            batch = inputs[client, rows], targets[client, rows]
            return x - STEP * x.size / RADIUS**2 * (loss(x + v, *batch) - loss(x, *batch)) * v, None

        keys = jax.random.split(key, case.steps + 1)
        rows = jax.random.randint(keys[0], (case.steps, case.batch), 0, inputs.shape[1])
        return jax.lax.scan(step, x, (keys[1:], rows))[0]

    keys, clients = jax.random.split(key, case.clients + 1), jnp.arange(case.clients)
    if "map" in variant:
        return jax.lax.map(lambda pair: local_steps(*pair), (clients, keys[1:])).mean(axis=0), keys[0]
    return jax.vmap(local_steps)(clients, keys[1:]).mean(axis=0), keys[0]


def one_round():
    global x, key
    x, key = compiled_round(x, key, inputs, targets)
    x.block_until_ready()


measure(one_round, lambda: relu_loss(np.asarray(x), features[0], labels[0], case.width))
