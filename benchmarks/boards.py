"""The C core: its size and instructions on an emulator, a fleet of boards, and a board that learns alone."""

import argparse
import logging
import subprocess
import tempfile
import warnings
import zlib
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
from host_board import HostBoard, built

import frugalfed as ff
from frugalfed.fleet.boards import frames
from frugalfed.fleet.boards.frames import Frame, Kind
from frugalfed.fleet.memory import MemoryTransport

QUIET = {"progress": False, "eval_every": 10**6}
NETWORK = ff.MLP(hidden=[32])
STREAM = ff.Stream(slots=5, period=50)
ROUNDS = 600
M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-Os", "-fno-math-errno"]
M4 += ["-std=c99", "-ffp-contract=off", "--specs=picolibc.specs"]


def activity(folder):
    return ff.read_table(folder / "activity/train.csv.gz", "activity", "user", time="window", test=0)


def people(path, schema):
    """Each person's rows in order of time, and their classes' numbers."""
    table = pl.read_csv(path).sort("user", "window")
    names = [column.name for column in schema.columns]
    return {
        str(user): (rows[names].to_numpy().astype(float), [schema.classes.index(label) for label in rows["activity"]])
        for (user,), rows in table.group_by("user", maintain_order=True)
    }


def output_of(folder, *command):
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    return done.stdout + done.stderr


def sections(folder, file):
    lines = output_of(folder, "arm-none-eabi-size", "-A", file).splitlines()
    return {name: int(size) for name, size, _ in (line.split() for line in lines if line.startswith("."))}


def flash_and_ram(folder, file):
    sizes = sections(folder, file)
    data = sizes.get(".data", 0)
    return sizes[".init"] + sizes[".text"] + sizes.get(".rodata", 0) + data, data + sizes[".bss"]


def costs_on_m4(model, folder):
    """A prediction's, an offer's, a round's and a replay's instructions; the stack; and the struct."""
    checksum = zlib.crc32(model.parameters.tobytes())
    scalars = np.random.default_rng(0).normal(0, 1e-3, 50).astype("<f4").tobytes()
    sent = {
        "setup": Frame(Kind.SETUP, 1, frames.SETUP.pack(1, 10, 0.01, 0, 0.3, 0.7, 1.5)),
        "train": Frame(Kind.TRAIN, 2, frames.TRAIN.pack(0, checksum, 0.005, 5)),
        "check": Frame(Kind.REPLAY, 3, frames.REPLAY.pack(0) + scalars),
    }
    arrays = [f"const uint8_t {name}[] = {{{', '.join(map(str, frame.encoded()))}}};" for name, frame in sent.items()]
    (folder / "frames.h").write_text("\n".join(arrays) + "\n")
    sources = ["frugalfed.c", Path(__file__).with_name("board_costs.c").absolute()]
    flags = ["-Texample/mps2.ld", *M4, "--oslib=semihost", "-I."]
    output_of(folder, "arm-none-eabi-gcc", *flags, *sources, "-lm", "-o", "costs.elf")
    emulator = "qemu-system-arm -M mps2-an386 -display none -serial none -monitor none -semihosting -icount shift=0"
    *costs, reply, version = map(int, output_of(folder, *emulator.split(), "-kernel", "costs.elf").split())
    assert reply > 200 and version == 50
    return costs


def costs(data, scratch):
    model = ff.run(ff.Learning(activity(data), NETWORK), ff.FedAvg(), 20, **QUIET).model
    built(model, folder := scratch / "costs")
    predicting, offering, training, replaying, stack, struct = costs_on_m4(model, folder)
    print(f"Instructions: predict {predicting:,}, offer {offering:,}, own work {training:,}, replay {replaying:,}")
    print(f"RAM: the struct {struct:,} bytes, a frame {frames.LARGEST}, and the core's stack {stack}")
    output_of(folder, "arm-none-eabi-gcc", *M4, "-c", "frugalfed.c")
    output_of(folder, "make", "m4")
    flash, ram = flash_and_ram(folder, "device-m4.elf")
    print(f"Code: the core {sections(folder, 'frugalfed.o')['.text']:,} bytes")
    print(
        f"The whole example: {flash:,} bytes of flash, of which {model.parameters.nbytes:,} are weights; {ram:,} of RAM"
    )

    linear = ff.run(ff.Learning(activity(data)), ff.FedAvg(), 20, **QUIET).model
    built(linear, folder := scratch / "linear")
    output_of(folder, "make", "m0", "M0_RAM=6K")
    print(
        "A linear model's example on a Cortex-M0: {:,} bytes of flash, {:,} of RAM".format(
            *flash_and_ram(folder, "device-m0.elf")
        )
    )


def fed(board, rows, labels):
    """A way for frames that first offers the rows which the simulator's stream would have brought by that round."""
    offered = 0

    def way(frame):
        nonlocal offered
        if frame[0] == Kind.TRAIN:
            round = (frames.TRAIN.unpack_from(frame, 2)[0] + (len(frame) - frames.TRAIN.size - 6) // 4) // 50
            due = (round + 1) * len(rows) // STREAM.period
            for place in range(offered, due):
                board.offer(rows[place % len(rows)], labels[place % len(rows)])
            offered = due
        return [frame]

    return way


def fleet(data, scratch, seeds=3):
    """Both begin with a pilot that has not been trained."""
    test = pl.read_csv(data / "activity/test.csv.gz")
    problem = ff.Learning(activity(data), NETWORK, stream=STREAM)
    for seed in range(seeds):
        pilot = ff.run(problem, ff.FedAvg(), 0, seed=seed, **QUIET)
        simulated = ff.run(problem, ff.FedRZOScalar(), ROUNDS, seed=seed, **QUIET)
        core = built(pilot.model, scratch / f"fleet{seed}")
        transport = MemoryTransport()
        boards = []
        with ExitStack() as links:
            for name, (rows, labels) in people(data / "activity/train.csv.gz", pilot.model.schema).items():
                boards.append(board := HostBoard(core, 100 * seed + int(name)))
                links.enter_context(board.linked(transport, name, fed(board, rows, labels), greet_after=2))
            options = {"broker": transport, "clients": len(boards), "start_from": pilot, "seed": seed}
            served = ff.serve(ff.RemoteLearning(stream=STREAM), ff.FedRZOScalar(), ROUNDS, progress=False, **options)
        assert {board.checksum() for board in boards} == {zlib.crc32(served.x.tobytes())}
        scores = [np.mean(run.model.predict(test) == test["activity"].to_numpy()) for run in (simulated, served)]
        sent = max(sum(map(len, board.sent)) for board in boards) / ROUNDS
        print(
            f"Seed {seed}: simulator {scores[0]:.1%}, {len(boards)} boards {scores[1]:.1%}, {sent:.0f} bytes up a round"
        )


def prequential(core, rows, labels, step, order, seed):
    """The share of rows that a board gets right before it learns from them. With a step of 0 it does not learn."""
    board = HostBoard(core, seed)
    right = 0
    for count, place in enumerate(order, 1):
        right += board.predict(rows[place]).argmax() == labels[place]
        board.offer(rows[place], labels[place])
        if step != 0 and count % 5 == 0:
            board.learn_alone(step)
    return right / len(order)


def alone(data, scratch, seeds=3):
    found = []
    for seed in range(seeds):
        model = ff.run(ff.Learning(activity(data), NETWORK), ff.FedAvg(), 200, seed=seed, **QUIET).model
        core = built(model, scratch / f"alone{seed}")
        for rows, labels in people(data / "activity/test.csv.gz", model.schema).values():
            in_time = np.arange(len(rows))
            shuffled = np.random.default_rng(seed).permutation(in_time)
            ways = [(0, in_time), (None, in_time), (None, shuffled)]
            found.append([prequential(core, rows, labels, step, order, seed) for step, order in ways])
    by_person = np.reshape(found, (seeds, -1, 3)).mean(axis=0)
    print("Shared model, learning in order of time, and learning on shuffled rows:")
    print((100 * by_person).round(1), (100 * by_person.mean(axis=0)).round(1))


def main():
    parts = {part.__name__: part for part in (costs, fleet, alone)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds activity/")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only:
            parts[name](options.data, Path(scratch))


if __name__ == "__main__":
    main()
