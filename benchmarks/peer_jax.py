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


def layers(x):
    return x[: -case.width].reshape(case.width, -1), x[-case.width :]


def loss(hidden, last, wanted):
    return jnp.mean((jax.nn.relu(hidden) @ last - wanted) ** 2) / 2


def moved_by_a_step(x, v, batch, wanted):
    """The algebra is that of `peer_batched.py`."""
    first, last = layers(x)
    v_first, v_last = layers(v)
    scale = RADIUS / jnp.linalg.norm(v)
    hidden = batch @ first.T
    high = loss(hidden + scale * (batch @ v_first.T), last + scale * v_last, wanted)
    difference = high - loss(hidden, last, wanted) + L2 * (scale * (x @ v) + RADIUS**2 / 2)
    return x - STEP * x.size / RADIUS**2 * difference * scale * v


@jax.jit
def compiled_round(x, key, inputs, targets):
    def local_steps(client, key):
        def step(x, draw):
            key, rows = draw
            v = jax.random.normal(key, x.shape)
            return moved_by_a_step(x, v, inputs[client, rows], targets[client, rows]), None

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
