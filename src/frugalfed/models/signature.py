"""What a C core must have in common with a run: its columns, their scaling, its classes and its layers."""

import zlib

import msgspec

from frugalfed.core.network import Network
from frugalfed.data.schema import Category, Schema
from frugalfed.io.names import plain_name
from frugalfed.models.dense import DenseNetwork
from frugalfed.tasks.usual import usual_task


def beyond_the_core(network: Network, schema: Schema) -> str | None:
    """What this model has that the C core lacks, if anything."""
    if type(network) is not DenseNetwork or not network.bias or schema.text:
        return "a model other than `linear` or `mlp`"
    if schema.task or type(network.head) is not type(usual_task(schema)):
        return "a task or a loss other than the usual one for classes or for a number"
    if any(isinstance(column, Category) and column.buckets for column in schema.columns):
        return "the hashed categories of a private run"
    if max(network.sizes) >= 2**16:
        return "a layer of more than 65,535 inputs or units"
    return None


def signature_of(network: DenseNetwork, schema: Schema) -> int:
    """Devices in the field have this built in, so what goes into it must never change."""
    columns = [
        (plain_name(column.name), column.categories)
        if isinstance(column, Category)
        else (plain_name(column.name), float(column.mean), float(column.scale), column.flagged)
        for column in schema.columns
    ]
    label = schema.classes or (float(schema.label.mean), float(schema.label.scale))
    return zlib.crc32(msgspec.msgpack.encode((columns, label, network.sizes.tolist(), network.beta)))
